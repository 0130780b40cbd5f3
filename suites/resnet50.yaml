name: resnet50
description: ResNet-50, with the stride on the 3×3 convolution.
batch: 32
blocks:
  bottleneck:
    args: {width: null, stride: 1, first: false}
    layers:
      - {op: conv2d, name: conv1, filters: $width, kernel: 1, bias: false}
      - {op: batch_norm, name: norm1}
      - {op: relu, name: relu1}
      - {op: conv2d, name: conv2, filters: $width, kernel: 3, stride: $stride, padding: 1, bias: false}
      - {op: batch_norm, name: norm2}
      - {op: relu, name: relu2}
      - {op: conv2d, name: conv3, filters: 4 * $width, kernel: 1, bias: false}
      - {op: batch_norm, name: norm3}
      - name: shortcut
        when: $first
        inputs: input
        layers:
          - {op: conv2d, name: conv, filters: 4 * $width, kernel: 1, stride: $stride, bias: false}
          - {op: batch_norm, name: norm}
      - {op: add, name: add, inputs: [norm3, shortcut], when: $first}
      - {op: add, name: add, inputs: [norm3, input], when: not $first}
      - {op: relu, name: relu3}
  stage:
    args: {width: null, blocks: null, stride: 2}
    layers:
      - {block: bottleneck, name: first, width: $width, stride: $stride, first: true}
      - {block: bottleneck, name: rest, width: $width, repeat: $blocks - 1}
benchmarks:
  - name: resnet50
    input: [3, 224, 224]
    layers:
      - name: stem
        layers:
          - {op: conv2d, name: conv, filters: 64, kernel: 7, stride: 2, padding: 3, bias: false}
          - {op: batch_norm, name: norm}
          - {op: relu, name: relu}
          - {op: max_pool2d, name: pool, kernel: 3, stride: 2, padding: 1}
      - {block: stage, name: stage1, width: 64, blocks: 3, stride: 1}
      - {block: stage, name: stage2, width: 128, blocks: 4}
      - {block: stage, name: stage3, width: 256, blocks: 6}
      - {block: stage, name: stage4, width: 512, blocks: 3}
      - {op: global_avg_pool, name: pool}
      - {op: dense, name: fc, units: 1000}
    loss: softmax_cross_entropy
