name: overfeat
description: OverFeat, the fast model.
batch: 128
blocks:
  conv:
    args: {filters: null, kernel: 3, stride: 1, padding: same}
    layers:
      - {op: conv2d, name: conv, filters: $filters, kernel: $kernel, stride: $stride, padding: $padding}
      - {op: relu, name: relu}
  hidden:
    args: {units: null}
    layers:
      - {op: dense, name: dense, units: $units}
      - {op: relu, name: relu}
      - {op: dropout, name: dropout, rate: 0.5}
benchmarks:
  - name: overfeat
    input: [3, 231, 231]
    layers:
      - {block: conv, name: conv1, filters: 96, kernel: 11, stride: 4, padding: valid}
      - {op: max_pool2d, name: pool1, kernel: 2}
      - {block: conv, name: conv2, filters: 256, kernel: 5, padding: valid}
      - {op: max_pool2d, name: pool2, kernel: 2}
      - {block: conv, name: conv3, filters: 512}
      - {block: conv, name: conv4, filters: 1024}
      - {block: conv, name: conv5, filters: 1024}
      - {op: max_pool2d, name: pool5, kernel: 2}
      - {op: flatten, name: flatten}
      - {block: hidden, name: fc6, units: 3072}
      - {block: hidden, name: fc7, units: 4096}
      - {op: dense, name: fc8, units: 1000}
    loss: softmax_cross_entropy
