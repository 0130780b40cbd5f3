name: llama_block
description: One Llama-style block, with RMS norm, rotary positions, grouped-query attention and SwiGLU.
batch: 2
benchmarks:
  - name: llama_block
    input: [256, 2048]
    input_grad: true
    layers:
      - name: attention
        layers:
          - {op: rms_norm, name: norm}
          - {op: dense, name: q, units: 2048, bias: false}
          - {op: rotary, name: q_rotary, heads: 32}
          - {op: dense, name: k, units: 512, bias: false, inputs: norm}
          - {op: rotary, name: k_rotary, heads: 8}
          - {op: dense, name: v, units: 512, bias: false, inputs: norm}
          - {op: attention, name: attend, heads: 32, kv_heads: 8, causal: true, inputs: [q_rotary, k_rotary, v]}
          - {op: dense, name: out, units: 2048, bias: false}
          - {op: add, name: add, inputs: [input, out]}
      - name: mlp
        layers:
          - {op: rms_norm, name: norm}
          - {op: dense, name: gate, units: 5632, bias: false}
          - {op: silu, name: silu}
          - {op: dense, name: up, units: 5632, bias: false, inputs: norm}
          - {op: mul, name: mul, inputs: [silu, up]}
          - {op: dense, name: down, units: 2048, bias: false}
          - {op: add, name: add, inputs: [input, down]}
