name: resnet18
description: ResNet-18.
batch: 32
blocks:
  residual:
    args: {width: null, stride: 1}
    layers:
      - {op: conv2d, name: conv1, filters: $width, kernel: 3, stride: $stride, padding: 1, bias: false}
      - {op: batch_norm, name: norm1}
      - {op: relu, name: relu1}
      - {op: conv2d, name: conv2, filters: $width, kernel: 3, padding: 1, bias: false}
      - {op: batch_norm, name: norm2}
      - name: shortcut
        when: $stride > 1
        inputs: input
        layers:
          - {op: conv2d, name: conv, filters: $width, kernel: 1, stride: $stride, bias: false}
          - {op: batch_norm, name: norm}
      - {op: add, name: add, inputs: [norm2, shortcut], when: $stride > 1}
      - {op: add, name: add, inputs: [norm2, input], when: $stride == 1}
      - {op: relu, name: relu2}
  stage:
    args: {width: null, stride: 2}
    layers:
      - {block: residual, name: first, width: $width, stride: $stride}
      - {block: residual, name: second, width: $width}
benchmarks:
  - name: resnet18
    input: [3, 224, 224]
    layers:
      - name: stem
        layers:
          - {op: conv2d, name: conv, filters: 64, kernel: 7, stride: 2, padding: 3, bias: false}
          - {op: batch_norm, name: norm}
          - {op: relu, name: relu}
          - {op: max_pool2d, name: pool, kernel: 3, stride: 2, padding: 1}
      - {block: stage, name: stage1, width: 64, stride: 1}
      - {block: stage, name: stage2, width: 128}
      - {block: stage, name: stage3, width: 256}
      - {block: stage, name: stage4, width: 512}
      - {op: global_avg_pool, name: pool}
      - {op: dense, name: fc, units: 1000}
    loss: softmax_cross_entropy
