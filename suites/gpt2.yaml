name: gpt2
description: GPT-2 small on 256 tokens, with a tied embedding and no dropout.
batch: 4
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
          - {op: gelu, name: gelu, approximate: true}
          - {op: dense, name: down, units: $features}
          - {op: add, name: add, inputs: [input, down]}
benchmarks:
  - name: gpt2
    inputs: {token_ids: [256], position_ids: [256]}
    layers:
      - {op: embedding, name: tokens, vocabulary: 50257, features: 768}
      - {op: embedding, name: positions, vocabulary: 1024, features: 768, inputs: position_ids}
      - {op: add, name: add, inputs: [tokens, positions]}
      - {block: transformer, name: decoder, features: 768, heads: 12, repeat: 12}
      - {op: layer_norm, name: norm}
      - {op: dense, name: head, units: 50257, bias: false, share: tokens}
    loss: softmax_cross_entropy
