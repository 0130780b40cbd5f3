name: unet_block
description: "One block of a diffusion U-Net: a residual part that takes the time step, then attention to itself and to a text."
batch: 2
benchmarks:
  - name: unet_block
    inputs: {latent: [320, 32, 32], time: [1280], text: [77, 768]}
    input_grad: true
    layers:
      - name: residual
        layers:
          - {op: group_norm, name: norm1, groups: 32}
          - {op: silu, name: silu1}
          - {op: conv2d, name: conv1, filters: 320, kernel: 3, padding: 1}
          - {op: silu, name: time_silu, inputs: time}
          - {op: dense, name: time_dense, units: 320}
          - {op: reshape, name: time_shift, shape: [320, 1, 1]}
          - {op: add, name: shift, inputs: [conv1, time_shift]}
          - {op: group_norm, name: norm2, groups: 32}
          - {op: silu, name: silu2}
          - {op: conv2d, name: conv2, filters: 320, kernel: 3, padding: 1}
          - {op: add, name: add, inputs: [input, conv2]}
      - name: transformer
        layers:
          - {op: group_norm, name: norm, groups: 32, eps: 1.0e-6}
          - {op: conv2d, name: project_in, filters: 320, kernel: 1}
          - {op: transpose, name: channels_last, axes: [2, 3, 1]}
          - {op: reshape, name: tokens, shape: [1024, 320]}
          - name: to_itself
            layers:
              - {op: layer_norm, name: norm}
              - {op: dense, name: q, units: 320, bias: false}
              - {op: dense, name: k, units: 320, bias: false, inputs: norm}
              - {op: dense, name: v, units: 320, bias: false, inputs: norm}
              - {op: attention, name: attend, heads: 8, inputs: [q, k, v]}
              - {op: dense, name: out, units: 320}
              - {op: add, name: add, inputs: [input, out]}
          - name: to_text
            layers:
              - {op: layer_norm, name: norm}
              - {op: dense, name: q, units: 320, bias: false}
              - {op: dense, name: k, units: 320, bias: false, inputs: text}
              - {op: dense, name: v, units: 320, bias: false, inputs: text}
              - {op: attention, name: attend, heads: 8, inputs: [q, k, v]}
              - {op: dense, name: out, units: 320}
              - {op: add, name: add, inputs: [input, out]}
          - name: mlp
            layers:
              - {op: layer_norm, name: norm}
              - {op: dense, name: gate, units: 1280}
              - {op: gelu, name: gelu}
              - {op: dense, name: up, units: 1280, inputs: norm}
              - {op: mul, name: mul, inputs: [gelu, up]}
              - {op: dense, name: down, units: 320}
              - {op: add, name: add, inputs: [input, down]}
          - {op: reshape, name: image, shape: [32, 32, 320]}
          - {op: transpose, name: channels_first, axes: [3, 1, 2]}
          - {op: conv2d, name: project_out, filters: 320, kernel: 1}
          - {op: add, name: add, inputs: [input, project_out]}
