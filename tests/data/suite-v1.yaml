name: stored
description: Every part of the suite language, as it was first released.
batch: 16
dtype: float32
seed: 3
targets:
  plain: torch
  tuned: {framework: jax, mode: eager, env: {XLA_FLAGS: "--a=1,--b=2"}}
blocks:
  mlp:
    args: {width: null, out: 10}
    layers:
      - {op: dense, name: up, units: 2 * $width}
      - {op: relu, name: relu, when: $width > 100}
      - {op: dense, name: down, units: $out}
benchmarks:
  - name: small
    input: [3, 8, 8]
    optimizer: adamw
    layers:
      - {op: conv2d, name: conv1, filters: 8, kernel: 5, padding: full}
      - relu
      - name: block
        repeat: 2
        layers:
          - {op: conv2d, name: a, filters: 8, kernel: 3, padding: same}
          - {op: add, name: sum, inputs: [input, a]}
      - flatten
      - {block: mlp, name: head, width: 10}
    loss: softmax_cross_entropy
  - name: wide
    input: [4, 5, 5]
    op: conv2d
    kernel: 3
    sweep: {batch: 2..3, filters: [4, 6]}
  - name: tied
    input: {shape: [5], dtype: int}
    feed: new
    train: false
    layers:
      - {op: embedding, name: tokens, vocabulary: 9, features: 4}
      - {op: dense, name: hidden, units: 2}
      - {op: dense, name: head, units: 9, bias: false, share: tokens}
    sweep: {input.1: [7], hidden.units: [4]}
