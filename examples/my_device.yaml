batch: 8
train: false
benchmarks:
  - name: small
    input: [64]
    layers: [{op: dense, name: wide, units: 256}, {op: relu, name: relu}, {op: dense, name: narrow, units: 8}]
