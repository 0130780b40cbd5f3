benchmarks:
  - {name: regression, input: [64], layers: [{op: dense, units: 8}], loss: mae}
