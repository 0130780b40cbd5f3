name: vgg11
description: VGG-A, with eleven layers of weights.
batch: 64
blocks:
  stage:
    args: {filters: null, convolutions: null}
    layers:
      - name: convs
        repeat: $convolutions
        layers:
          - {op: conv2d, name: conv, filters: $filters, kernel: 3, padding: same}
          - {op: relu, name: relu}
      - {op: max_pool2d, name: pool, kernel: 2}
  hidden:
    args: {units: null}
    layers:
      - {op: dense, name: dense, units: $units}
      - {op: relu, name: relu}
      - {op: dropout, name: dropout, rate: 0.5}
benchmarks:
  - name: vgg11
    input: [3, 224, 224]
    layers:
      - {block: stage, name: stage1, filters: 64, convolutions: 1}
      - {block: stage, name: stage2, filters: 128, convolutions: 1}
      - {block: stage, name: stage3, filters: 256, convolutions: 2}
      - {block: stage, name: stage4, filters: 512, convolutions: 2}
      - {block: stage, name: stage5, filters: 512, convolutions: 2}
      - {op: flatten, name: flatten}
      - {block: hidden, name: fc6, units: 4096}
      - {block: hidden, name: fc7, units: 4096}
      - {op: dense, name: fc8, units: 1000}
    loss: softmax_cross_entropy
