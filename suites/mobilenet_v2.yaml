name: mobilenet_v2
description: MobileNetV2.
batch: 32
blocks:
  conv:
    args: {filters: null, kernel: 1, stride: 1, groups: 1, linear: false}
    layers:
      - {op: conv2d, name: conv, filters: $filters, kernel: $kernel, stride: $stride, groups: $groups,
         padding: $kernel // 2, bias: false}
      - {op: batch_norm, name: norm}
      - {op: relu6, name: relu, when: not $linear}
  inverted:
    args: {channels: null, filters: null, stride: 1, expansion: 6}
    layers:
      - {block: conv, name: expand, filters: $expansion * $channels, when: $expansion > 1}
      - {block: conv, name: depthwise, filters: $expansion * $channels, groups: $expansion * $channels,
         kernel: 3, stride: $stride}
      - {block: conv, name: project, filters: $filters, linear: true}
      - {op: add, name: add, inputs: [input, project], when: $channels == $filters}
  stage:
    args: {channels: null, filters: null, blocks: null, stride: 2}
    layers:
      - {block: inverted, name: first, channels: $channels, filters: $filters, stride: $stride}
      - {block: inverted, name: rest, channels: $filters, filters: $filters, repeat: $blocks - 1}
benchmarks:
  - name: mobilenet_v2
    input: [3, 224, 224]
    layers:
      - {block: conv, name: stem, filters: 32, kernel: 3, stride: 2}
      - {block: inverted, name: stage1, channels: 32, filters: 16, expansion: 1}
      - {block: stage, name: stage2, channels: 16, filters: 24, blocks: 2}
      - {block: stage, name: stage3, channels: 24, filters: 32, blocks: 3}
      - {block: stage, name: stage4, channels: 32, filters: 64, blocks: 4}
      - {block: stage, name: stage5, channels: 64, filters: 96, blocks: 3, stride: 1}
      - {block: stage, name: stage6, channels: 96, filters: 160, blocks: 3}
      - {block: inverted, name: stage7, channels: 160, filters: 320}
      - {block: conv, name: head, filters: 1280}
      - {op: global_avg_pool, name: pool}
      - {op: dropout, name: dropout, rate: 0.2}
      - {op: dense, name: fc, units: 1000}
    loss: softmax_cross_entropy
