name: llama
description: A Llama-style decoder of SmolLM2-135M's size, on 256 tokens, with a tied embedding.
batch: 2
blocks:
  decoder:
    - name: attention
      layers:
        - {op: rms_norm, name: norm}
        - {op: dense, name: q, units: 576, bias: false}
        - {op: rotary, name: q_rotary, heads: 9}
        - {op: dense, name: k, units: 192, bias: false, inputs: norm}
        - {op: rotary, name: k_rotary, heads: 3}
        - {op: dense, name: v, units: 192, bias: false, inputs: norm}
        - {op: attention, name: attend, heads: 9, kv_heads: 3, causal: true, inputs: [q_rotary, k_rotary, v]}
        - {op: dense, name: out, units: 576, bias: false}
        - {op: add, name: add, inputs: [input, out]}
    - name: mlp
      layers:
        - {op: rms_norm, name: norm}
        - {op: dense, name: gate, units: 1536, bias: false}
        - {op: silu, name: silu}
        - {op: dense, name: up, units: 1536, bias: false, inputs: norm}
        - {op: mul, name: mul, inputs: [silu, up]}
        - {op: dense, name: down, units: 576, bias: false}
        - {op: add, name: add, inputs: [input, down]}
benchmarks:
  - name: llama
    input: [256]
    layers:
      - {op: embedding, name: tokens, vocabulary: 49152, features: 576}
      - {block: decoder, name: decoder, repeat: 30}
      - {op: rms_norm, name: norm}
      - {op: dense, name: head, units: 49152, bias: false, share: tokens}
    loss: softmax_cross_entropy
