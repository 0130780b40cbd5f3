name: deepbench
description: Convolutions, matrix products and recurrences from Baidu's DeepBench.
benchmarks:
  - {name: conv1, op: conv2d, batch: 32, input: [1, 161, 700], filters: 32, kernel: [5, 20], padding: 0, stride: 2, bias: false}
  - {name: conv2, op: conv2d, batch: 32, input: [32, 79, 341], filters: 32, kernel: [5, 10], padding: 0, stride: 2, bias: false}
  - {name: conv3, op: conv2d, batch: 16, input: [1, 48, 480], filters: 16, kernel: 3, padding: 1, stride: 1, bias: false}
  - {name: conv4, op: conv2d, batch: 8, input: [3, 108, 108], filters: 64, kernel: 3, padding: 1, stride: 2, bias: false}
  - {name: conv5, op: conv2d, batch: 8, input: [64, 54, 54], filters: 64, kernel: 3, padding: 1, stride: 1, bias: false}
  - {name: conv6, op: conv2d, batch: 16, input: [3, 224, 224], filters: 64, kernel: 3, padding: 1, stride: 1, bias: false}
  - {name: conv7, op: conv2d, batch: 16, input: [128, 56, 56], filters: 256, kernel: 3, padding: 1, stride: 1, bias: false}
  - {name: conv8, op: conv2d, batch: 16, input: [512, 7, 7], filters: 512, kernel: 3, padding: 1, stride: 1, bias: false}
  - {name: conv9, op: conv2d, batch: 16, input: [3, 224, 224], filters: 64, kernel: 7, padding: 3, stride: 2, bias: false}
  - {name: conv10, op: conv2d, batch: 16, input: [192, 28, 28], filters: 32, kernel: 5, padding: 2, stride: 1, bias: false}
  - {name: conv11, op: conv2d, batch: 16, input: [64, 56, 56], filters: 256, kernel: 1, padding: 0, stride: 1, bias: false}
  - {name: conv12, op: conv2d, batch: 16, input: [1024, 14, 14], filters: 2048, kernel: 1, padding: 0, stride: 2, bias: false}

  # M×K times K×N.
  - {name: gemm1, op: matmul, batch: 1, inputs: {a: [1760, 1760], b: [1760, 128]}}
  - {name: gemm2, op: matmul, batch: 1, inputs: {a: [2560, 2560], b: [2560, 64]}}
  - {name: gemm3, op: matmul, batch: 1, inputs: {a: [7680, 2560], b: [2560, 64]}}
  - {name: gemm4, op: matmul, batch: 1, inputs: {a: [4096, 4096], b: [4096, 7000]}}
  - {name: gemm5, op: matmul, batch: 1, inputs: {a: [35, 2048], b: [2048, 8457]}}
  - {name: gemm6, op: matmul, batch: 1, inputs: {a: [2560, 5124], b: [2560, 9124]}, transpose_a: true}
  - {name: gemm7, op: matmul, batch: 1, inputs: {a: [1024, 3072], b: [1024, 128]}, transpose_a: true}
  - {name: gemm8, op: matmul, batch: 1, inputs: {a: [1760, 1760], b: [7133, 1760]}, transpose_b: true}

  - {name: lstm1, op: lstm, batch: 16, input: [25, 512], units: 512}
  - {name: lstm2, op: lstm, batch: 128, input: [25, 1024], units: 1024}
  - {name: gru1, op: gru, batch: 32, input: [187, 1536], units: 1536}
