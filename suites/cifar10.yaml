name: cifar10
description: A small convolutional classifier for CIFAR-10.
batch: 128
benchmarks:
  - name: cifar10
    input: [3, 32, 32]
    layers:
      - {op: conv2d, name: conv1, filters: 32, kernel: 5, padding: full}
      - {op: relu, name: relu1}
      - {op: max_pool2d, name: pool1, kernel: 3, stride: 2, padding: 1}
      - {op: conv2d, name: conv2, filters: 32, kernel: 5, padding: full}
      - {op: relu, name: relu2}
      - {op: max_pool2d, name: pool2, kernel: 3, stride: 2, padding: 1}
      - {op: conv2d, name: conv3, filters: 32, kernel: 5, padding: full}
      - {op: relu, name: relu3}
      - {op: max_pool2d, name: pool3, kernel: 3, stride: 2, padding: 1}
      - {op: flatten, name: flatten}
      - {op: dense, name: fc1, units: 64}
      - {op: dropout, name: dropout, rate: 0.5}
      - {op: relu, name: relu4}
      - {op: dense, name: fc2, units: 10}
    loss: softmax_cross_entropy
