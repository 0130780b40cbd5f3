name: llm_serving
description: >-
  Serving a Llama-style decoder of SmolLM2-135M's size: a prompt of 128 tokens up to its first
  token, and one more token after 1,024.
batch: 1
train: false
blocks:
  decoder:
    args: {earlier: null}
    layers:
      - name: attention
        layers:
          - {op: rms_norm, name: norm}
          - {op: dense, name: q, units: 576, bias: false}
          - {op: rotary, name: q_rotary, heads: 9, offset: $earlier}
          - {op: dense, name: k, units: 192, bias: false, inputs: norm}
          - {op: rotary, name: k_rotary, heads: 3, offset: $earlier}
          - {op: dense, name: v, units: 192, bias: false, inputs: norm}
          - {op: attention, name: attend, heads: 9, kv_heads: 3, causal: true, cache: $earlier, inputs: [q_rotary, k_rotary, v]}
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
  - name: prefill
    input: [128]
    layers:
      - {op: embedding, name: tokens, vocabulary: 49152, features: 576}
      - {block: decoder, name: decoder, earlier: 0, repeat: 30}
      - {op: slice, name: last, axis: 1, start: -1}
      - {op: rms_norm, name: norm}
      - {op: dense, name: head, units: 49152, bias: false, share: tokens}

  - name: decode
    input: [1]
    layers:
      - {op: embedding, name: tokens, vocabulary: 49152, features: 576}
      - {block: decoder, name: decoder, earlier: 1024, repeat: 30}
      - {op: rms_norm, name: norm}
      - {op: dense, name: head, units: 49152, bias: false, share: tokens}
