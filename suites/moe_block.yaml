name: moe_block
description: A mixture of 8 SwiGLU experts on 256 tokens. Each token goes to two, and an expert takes 80 rows of a sample.
batch: 2
benchmarks:
  - name: moe_block
    input: [256, 512]
    input_grad: true
    layers:
      - {op: rms_norm, name: norm}
      - name: router
        layers:
          - {op: dense, name: scores, units: 8, bias: false}
          - {op: topk, name: chosen, k: 2, indices: true}
          - {op: gather, name: best, axis: -1, inputs: [scores, chosen]}
          - {op: softmax, name: softmax}
          - {op: reshape, name: shares, shape: [256, 2, 1]}
      - {op: flatten, name: ids, inputs: router/chosen}
      - name: experts
        inputs: norm
        layers:
          - {op: repeat_interleave, name: rows, repeats: 2, axis: 1}
          - {op: grouped_dense, name: gate, experts: 8, units: 1408, capacity: 80, inputs: [rows, ids]}
          - {op: silu, name: silu}
          - {op: grouped_dense, name: up, experts: 8, units: 1408, capacity: 80, inputs: [rows, ids]}
          - {op: mul, name: mul, inputs: [silu, up]}
          - {op: grouped_dense, name: down, experts: 8, units: 512, capacity: 80, inputs: [mul, ids]}
          - {op: reshape, name: by_token, shape: [256, 2, 512]}
      - {op: mul, name: weighted, inputs: [experts, router]}
      - {op: sum, name: sum, axes: 2}
      - {op: add, name: add, inputs: [input, sum]}
