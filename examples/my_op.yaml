# It needs --plugin examples/my_op.py.
benchmarks:
  - {name: elu, op: elu, alpha: 0.5, input: [64, 32, 32]}
