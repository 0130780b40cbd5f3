name: convnext_tiny
description: ConvNeXt-T, without stochastic depth.
batch: 16
blocks:
  channel_norm:
    - {op: transpose, name: channels_last, axes: [2, 3, 1]}
    - {op: layer_norm, name: norm, eps: 1.0e-6}
    - {op: transpose, name: channels_first, axes: [3, 1, 2]}
  residual:
    args: {width: null}
    layers:
      - {op: conv2d, name: depthwise, filters: $width, kernel: 7, padding: 3, groups: $width}
      - {op: transpose, name: channels_last, axes: [2, 3, 1]}
      - {op: layer_norm, name: norm, eps: 1.0e-6}
      - {op: dense, name: up, units: 4 * $width}
      - {op: gelu, name: gelu}
      - {op: dense, name: down, units: $width}
      - {op: parameter, name: gain, shape: [$width], batched: false, std: 0.3}
      - {op: mul, name: scale, inputs: [down, gain]}
      - {op: transpose, name: channels_first, axes: [3, 1, 2]}
      - {op: add, name: add, inputs: [input, channels_first]}
  stage:
    args: {width: null, depth: null}
    layers:
      - {block: channel_norm, name: norm}
      - {op: conv2d, name: downsample, filters: $width, kernel: 2, stride: 2}
      - {block: residual, name: blocks, width: $width, repeat: $depth}
benchmarks:
  - name: convnext_tiny
    input: [3, 224, 224]
    layers:
      - {op: conv2d, name: stem, filters: 96, kernel: 4, stride: 4}
      - {block: channel_norm, name: stem_norm}
      - {block: residual, name: stage1, width: 96, repeat: 3}
      - {block: stage, name: stage2, width: 192, depth: 3}
      - {block: stage, name: stage3, width: 384, depth: 9}
      - {block: stage, name: stage4, width: 768, depth: 3}
      - {op: global_avg_pool, name: pool}
      - {op: layer_norm, name: norm, eps: 1.0e-6}
      - {op: dense, name: classifier, units: 1000}
    loss: softmax_cross_entropy
