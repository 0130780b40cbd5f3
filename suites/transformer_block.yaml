name: transformer_block
description: A training step of one causal transformer block.
batch: 8
optimizer: sgd
blocks:
  transformer:
    args: {features: null, heads: null}
    layers:
      - name: attention
        layers:
          - {op: layer_norm, name: norm}
          - {op: dense, name: q, units: $features}
          - {op: dense, name: k, units: $features, inputs: norm}
          - {op: dense, name: v, units: $features, inputs: norm}
          - {op: attention, name: attend, heads: $heads, inputs: [q, k, v], causal: true}
          - {op: dense, name: out, units: $features}
          - {op: add, name: add, inputs: [input, out]}
      - name: mlp
        layers:
          - {op: layer_norm, name: norm}
          - {op: dense, name: up, units: 4 * $features}
          - {op: gelu, name: gelu}
          - {op: dense, name: down, units: $features}
          - {op: add, name: add, inputs: [input, down]}
benchmarks:
  - name: transformer_block
    input: [128, 512]
    layers: [{block: transformer, name: block, features: 512, heads: 8}]
    loss: mse
