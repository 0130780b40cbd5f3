name: dispatch
description: Ten tiny dropout layers, whose time is all dispatch. Try --host-profile.
batch: 10
benchmarks:
  - name: dispatch
    input: [10]
    input_grad: true
    layers:
      - {op: dropout, rate: 0.05}
      - {op: dropout, rate: 0.1}
      - {op: dropout, rate: 0.15}
      - {op: dropout, rate: 0.2}
      - {op: dropout, rate: 0.25}
      - {op: dropout, rate: 0.3}
      - {op: dropout, rate: 0.35}
      - {op: dropout, rate: 0.4}
      - {op: dropout, rate: 0.45}
      - {op: dropout, rate: 0.5}
