name: vit_b16
description: The Vision Transformer, base size, with patches of 16×16.
batch: 8
blocks:
  transformer:
    args: {features: null, heads: null}
    layers:
      - name: attention
        layers:
          - {op: layer_norm, name: norm, eps: 1e-6}
          - {op: dense, name: q, units: $features}
          - {op: dense, name: k, units: $features, inputs: norm}
          - {op: dense, name: v, units: $features, inputs: norm}
          - {op: attention, name: attend, heads: $heads, inputs: [q, k, v]}
          - {op: dense, name: out, units: $features}
          - {op: add, name: add, inputs: [input, out]}
      - name: mlp
        layers:
          - {op: layer_norm, name: norm, eps: 1e-6}
          - {op: dense, name: up, units: 4 * $features}
          - {op: gelu, name: gelu}
          - {op: dense, name: down, units: $features}
          - {op: add, name: add, inputs: [input, down]}
benchmarks:
  - name: vit_b16
    input: [3, 224, 224]
    layers:
      - name: embed
        layers:
          - {op: conv2d, name: patches, filters: 768, kernel: 16, stride: 16}
          - {op: transpose, name: transpose, axes: [2, 3, 1]}
          - {op: reshape, name: tokens, shape: [196, 768]}
          - {op: parameter, name: class_token, shape: [1, 768]}
          - {op: concat, name: concat, inputs: [class_token, tokens]}
          - {op: parameter, name: positions, shape: [197, 768]}
          - {op: add, name: add, inputs: [concat, positions]}
      - {block: transformer, name: encoder, features: 768, heads: 12, repeat: 12}
      - {op: layer_norm, name: norm, eps: 1e-6}
      - {op: slice, name: class_token, stop: 1}
      - {op: flatten, name: flatten}
      - {op: dense, name: head, units: 1000}
    loss: softmax_cross_entropy
