name: convnet
description: The five single convolutions of convnet-benchmarks.
batch: 128
benchmarks:
  - {name: L1, op: conv2d, input: [3, 128, 128], filters: 96, kernel: 11}
  - {name: L2, op: conv2d, input: [64, 64, 64], filters: 128, kernel: 9}
  - {name: L3, op: conv2d, input: [128, 32, 32], filters: 128, kernel: 9}
  - {name: L4, op: conv2d, input: [128, 16, 16], filters: 128, kernel: 7}
  - {name: L5, op: conv2d, input: [384, 13, 13], filters: 384, kernel: 3}
