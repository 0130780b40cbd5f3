name: nested
description: A group of layers inside a small network.
batch: 1000
benchmarks:
  - name: nested
    input: [1, 50, 50]
    layers:
      - name: features
        layers:
          - {op: conv2d, name: conv, filters: 1, kernel: 3}
          - {op: reshape, name: reshape, shape: [2304]}
          - {op: dense, name: dense, units: 1000}
          - {op: relu, name: relu}
      - {op: dense, name: head, units: 100}
    loss: mse
