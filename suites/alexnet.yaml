name: alexnet
description: AlexNet, the one-tower version.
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
  - name: alexnet
    input: [3, 224, 224]
    layers:
      - {block: conv, name: conv1, filters: 64, kernel: 11, stride: 4, padding: 2}
      - {op: max_pool2d, name: pool1, kernel: 3, stride: 2}
      - {block: conv, name: conv2, filters: 192, kernel: 5}
      - {op: max_pool2d, name: pool2, kernel: 3, stride: 2}
      - {block: conv, name: conv3, filters: 384}
      - {block: conv, name: conv4, filters: 256}
      - {block: conv, name: conv5, filters: 256}
      - {op: max_pool2d, name: pool5, kernel: 3, stride: 2}
      - {op: flatten, name: flatten}
      - {block: hidden, name: fc6, units: 4096}
      - {block: hidden, name: fc7, units: 4096}
      - {op: dense, name: fc8, units: 1000}
    loss: softmax_cross_entropy
