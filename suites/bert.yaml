name: bert
description: BERT base on 128 tokens with a padding mask, as a classifier of two classes.
batch: 8
blocks:
  encoder:
    - name: attention
      layers:
        - {op: dense, name: q, units: 768}
        - {op: dense, name: k, units: 768, inputs: input}
        - {op: dense, name: v, units: 768, inputs: input}
        - {op: attention, name: attend, heads: 12, dropout: 0.1, inputs: [q, k, v, padding_mask]}
        - {op: dense, name: out, units: 768}
        - {op: dropout, name: dropout, rate: 0.1}
        - {op: add, name: add, inputs: [input, dropout]}
        - {op: layer_norm, name: norm, eps: 1.0e-12}
    - name: mlp
      layers:
        - {op: dense, name: up, units: 3072}
        - {op: gelu, name: gelu}
        - {op: dense, name: down, units: 768}
        - {op: dropout, name: dropout, rate: 0.1}
        - {op: add, name: add, inputs: [input, dropout]}
        - {op: layer_norm, name: norm, eps: 1.0e-12}
benchmarks:
  - name: bert
    inputs: {token_ids: [128], segment_ids: [128], padding_mask: [1, 128]}
    layers:
      - name: embeddings
        layers:
          - {op: embedding, name: tokens, vocabulary: 30522, features: 768}
          - {op: embedding, name: segments, vocabulary: 2, features: 768, inputs: segment_ids}
          - {op: parameter, name: table, shape: [512, 768], batched: false, std: 0.036}
          - {op: slice, name: positions, stop: 128}
          - {op: add, name: add, inputs: [tokens, segments, positions]}
          - {op: layer_norm, name: norm, eps: 1.0e-12}
          - {op: dropout, name: dropout, rate: 0.1}
      - {block: encoder, name: encoder, repeat: 12}
      - {op: slice, name: first_token, stop: 1}
      - {op: dense, name: pooler, units: 768}
      - {op: tanh, name: tanh}
      - {op: dense, name: classifier, units: 2}
    loss: softmax_cross_entropy
