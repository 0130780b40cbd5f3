# Every op, on shapes chosen to catch what frameworks do differently.
name: conformance
batch: 3
benchmarks:
  - {name: conv1d, op: conv1d, input: [3, 11], filters: 4, kernel: 3}
  - {name: conv1d uneven same, op: conv1d, input: [4, 10], filters: 5, kernel: 4, stride: 3, padding: same, bias: false}
  - {name: conv1d dilated, op: conv1d, input: [2, 12], filters: 3, kernel: 3, dilation: 2, padding: 1}
  - {name: conv1d depthwise, op: conv1d, input: [4, 9], filters: 4, kernel: 3, groups: 4, padding: 2}
  - {name: conv2d, op: conv2d, input: [3, 8, 8], filters: 4, kernel: 3, padding: full}
  - {name: conv2d uneven same, op: conv2d, input: [2, 6, 7], filters: 3, kernel: 3, stride: 2, padding: same}
  - {name: conv2d skips the edge, op: conv2d, input: [3, 10, 9], filters: 2, kernel: [2, 3], stride: [3, 4], bias: false}
  - {name: conv2d lopsided, op: conv2d, input: [2, 5, 6], filters: 3, kernel: [3, 1], padding: [[0, 2], [3, 1]]}
  - {name: conv2d dilated, op: conv2d, input: [2, 9, 9], filters: 3, kernel: 3, dilation: [2, 3], padding: same}
  - {name: conv2d dilated and strided, op: conv2d, input: [2, 11, 9], filters: 3, kernel: 3, dilation: 2, stride: 2, padding: 1}
  - {name: conv2d groups, op: conv2d, input: [6, 5, 5], filters: 4, kernel: 3, groups: 2, padding: 1}
  - {name: conv2d depthwise, op: conv2d, input: [3, 8, 6], filters: 6, kernel: 3, groups: 3, stride: 2, padding: 1}
  - {name: conv2d depthwise dilated, op: conv2d, input: [3, 7, 8], filters: 6, kernel: 3, groups: 3, dilation: 2, padding: same}
  - {name: conv2d all ones, op: conv2d, input: [1, 1, 7], filters: 1, kernel: 1, batch: 1}
  - {name: conv3d, op: conv3d, input: [2, 4, 6, 5], filters: 3, kernel: [2, 3, 2], stride: [1, 2, 1], padding: same}
  - {name: conv3d padded, op: conv3d, input: [2, 3, 4, 5], filters: 2, kernel: 2, padding: 1, bias: false}
  - {name: conv3d dilated, op: conv3d, input: [2, 5, 6, 5], filters: 2, kernel: 2, dilation: 2}
  - {name: conv3d dilated and strided, op: conv3d, input: [2, 5, 6, 5], filters: 2, kernel: 2, dilation: 2, stride: 2}
  - {name: conv3d groups, op: conv3d, input: [4, 3, 4, 3], filters: 6, kernel: 2, groups: 2}
  - {name: conv_transpose2d, op: conv_transpose2d, input: [3, 4, 5], filters: 2, kernel: [3, 2], stride: 2}
  - {name: conv_transpose2d output padding, op: conv_transpose2d, input: [2, 4, 3], filters: 3, kernel: 3, stride: 2, padding: 1, output_padding: [1, 0]}
  - {name: conv_transpose2d uneven same, op: conv_transpose2d, input: [2, 3, 4], filters: 2, kernel: 3, stride: 2, padding: same, bias: false}
  - {name: conv_transpose2d dilated, op: conv_transpose2d, input: [2, 4, 4], filters: 3, kernel: 3, dilation: 2, padding: 1}
  - {name: conv_transpose2d groups, op: conv_transpose2d, input: [4, 3, 3], filters: 6, kernel: 2, stride: 2, groups: 2}

  - {name: max_pool2d, op: max_pool2d, input: [3, 8, 8], kernel: 3, stride: 2, padding: 1}
  - {name: max_pool2d uneven same, op: max_pool2d, input: [2, 6, 7], kernel: [3, 2], stride: 2, padding: same}
  - {name: max_pool2d ceil, op: max_pool2d, input: [2, 8, 6], kernel: 3, stride: 2, ceil_mode: true}
  - {name: max_pool2d ceil drops a window, op: max_pool2d, input: [1, 5, 5], kernel: 2, padding: 1, ceil_mode: true, batch: 1}
  - {name: max_pool2d skips the edge, op: max_pool2d, input: [2, 7, 9], kernel: 2, stride: [3, 4]}
  - {name: max_pool2d full, op: max_pool2d, input: [2, 4, 4], kernel: 3, stride: 1, padding: full}
  - {name: avg_pool2d, op: avg_pool2d, input: [3, 7, 8], kernel: 2}
  - {name: avg_pool2d counts padding, op: avg_pool2d, input: [2, 7, 6], kernel: 3, stride: 2, padding: 1}
  - {name: avg_pool2d leaves out padding, op: avg_pool2d, input: [2, 6, 6], kernel: 3, stride: 2, padding: 1, count_padding: false}
  - {name: avg_pool2d uneven same, op: avg_pool2d, input: [2, 6, 5], kernel: [3, 2], stride: 2, padding: same, count_padding: false}
  - {name: avg_pool2d ceil, op: avg_pool2d, input: [2, 6, 8], kernel: 3, stride: 2, padding: 1, ceil_mode: true}
  - {name: global_avg_pool, op: global_avg_pool, input: [3, 4, 5]}
  - {name: global_avg_pool of a line, op: global_avg_pool, input: [3, 6], batch: 1}
  - {name: adaptive_avg_pool2d, op: adaptive_avg_pool2d, input: [2, 6, 8], size: [3, 2]}
  - {name: adaptive_avg_pool2d overlapping, op: adaptive_avg_pool2d, input: [2, 7, 3], size: [3, 4]}
  - {name: upsample, op: upsample, input: [2, 3, 4], scale: [2, 3]}
  - {name: upsample bilinear, op: upsample, input: [2, 4, 3], method: bilinear}

  - {name: dense, op: dense, input: [7], units: 7}
  - {name: dense on tokens, op: dense, input: [4, 6], units: 3, bias: false}
  - {name: dense of one, op: dense, input: [1], units: 1, batch: 1}
  - {name: matmul, op: matmul, inputs: {a: [3, 4], b: [4, 5]}}
  - {name: matmul transposed, op: matmul, inputs: {a: [2, 4, 3], b: [2, 5, 4]}, transpose_a: true, transpose_b: true}
  - {name: embedding, op: embedding, input: [6], vocabulary: 5, features: 4}
  - {name: parameter, op: parameter, input: [1], shape: [2, 3]}

  - {name: batch_norm, op: batch_norm, input: [3, 4, 5]}
  - {name: batch_norm of features, op: batch_norm, input: [5], batch: 8, eps: 0.01, momentum: 0.3}
  - {name: batch_norm of a line, op: batch_norm, input: [3, 7], batch: 1}
  - {name: batch_norm frozen, op: batch_norm, input: [3, 4, 2], frozen: true}
  - {name: layer_norm, op: layer_norm, input: [3, 8]}
  - {name: layer_norm wide eps, op: layer_norm, input: [9], eps: 0.1, batch: 1}
  - {name: rms_norm, op: rms_norm, input: [3, 8], eps: 0.01}
  - {name: group_norm, op: group_norm, input: [6, 3, 4], groups: 2}
  - {name: group_norm of a line, op: group_norm, input: [4, 9], groups: 4, eps: 0.01}
  - {name: local_response_norm, op: local_response_norm, input: [7, 3, 2]}
  - {name: local_response_norm narrow, op: local_response_norm, input: [2, 3, 3], size: 3, alpha: 0.001, beta: 0.5, k: 2}

  - {name: identity, op: identity, input: [5]}
  - {name: dropout, op: dropout, input: [40, 50], rate: 0.25}
  - {name: dropout off, op: dropout, input: [5], rate: 0}
  - {name: relu, op: relu, input: [4, 50]}
  - {name: relu6, op: relu6, input: [4, 50]}
  - {name: leaky_relu, op: leaky_relu, input: [4, 50], slope: 0.2}
  - {name: gelu, op: gelu, input: [4, 50]}
  - {name: gelu approximate, op: gelu, input: [4, 50], approximate: true}
  - {name: silu, op: silu, input: [4, 50]}
  - {name: hardswish, op: hardswish, input: [40, 50]}
  - {name: sigmoid, op: sigmoid, input: [4, 50]}
  - {name: tanh, op: tanh, input: [4, 50]}
  - {name: softmax, op: softmax, input: [4, 6]}
  - {name: softmax inner axis, op: softmax, input: [4, 3, 2], axis: 1}

  - {name: attention, op: attention, input: [5, 8], heads: 2}
  - {name: attention causal grouped, op: attention, inputs: {q: [6, 16], k: [6, 8], v: [6, 8]}, heads: 4, kv_heads: 2, causal: true}
  - {name: attention masked, op: attention, inputs: {q: [3, 8], k: [5, 8], v: [5, 8], mask: [3, 5]}, heads: 2, scale: 0.7}
  - {name: attention causal and masked, op: attention, inputs: {q: [4, 6], k: [4, 6], v: [4, 6], mask: [1, 4]}, heads: 1, causal: true}
  - {name: attention biased, op: attention, inputs: {q: [3, 8], k: [4, 8], v: [4, 8], mask: {shape: [3, 4], dtype: float}}, heads: 2}
  - {name: attention dropout, op: attention, input: [32, 8], heads: 2, dropout: 0.3, batch: 8}
  - {name: rotary, op: rotary, input: [5, 12], heads: 2, base: 100}
  - {name: lstm, op: lstm, input: [4, 3], units: 5}
  - {name: lstm bidirectional, op: lstm, input: [3, 4], units: 4, bidirectional: true, batch: 1}
  - {name: gru, op: gru, input: [4, 3], units: 5}
  - {name: gru bidirectional, op: gru, input: [3, 4], units: 4, bidirectional: true, batch: 1}

  - {name: flatten, op: flatten, input: [2, 3, 4]}
  - {name: reshape, op: reshape, input: [2, 3, 4], shape: [4, -1]}
  - {name: transpose, op: transpose, input: [2, 3, 4], axes: [3, 1, 2]}
  - {name: contiguous, op: contiguous, input: [2, 3]}
  - {name: clone, op: clone, input: [2, 3]}
  - {name: concat, op: concat, inputs: {a: [2, 3], b: [2, 1], c: [2, 4]}, axis: -1}
  - {name: slice, op: slice, input: [3, 9], axis: 2, start: 1, stop: -1, step: 3}
  - {name: pad, op: pad, input: [2, 3], padding: [[0, 1], [2, 1]], value: 0.5}
  - {name: add, op: add, inputs: {a: [3, 4], b: [1, 4], c: [3, 4]}}
  - {name: mul, op: mul, inputs: {a: [3, 4], b: [3, 1]}}
  - {name: scale, op: scale, input: [3, 4], factor: -0.5, offset: 2}
  - {name: mean, op: mean, input: [3, 4, 5], axes: [1, 3]}
  - {name: mean keeps axes, op: mean, input: [6], keep_axes: true}
  - {name: softmax_cross_entropy, op: softmax_cross_entropy, input: [7]}
  - {name: softmax_cross_entropy on tokens, op: softmax_cross_entropy, input: [4, 5]}
  - {name: mse, op: mse, input: [3, 4]}

  # Networks: layouts that meet, weights that are shared, and the optimizers.
  - name: image to dense
    input: [2, 6, 5]
    layers:
      - {op: conv2d, filters: 3, kernel: 3, padding: same}
      - batch_norm
      - {op: max_pool2d, kernel: 2}
      - flatten
      - relu
      - {op: dense, units: 4}
    loss: softmax_cross_entropy
  - name: axes of an image
    input: [2, 4, 5]
    layers:
      - {op: conv2d, name: a, filters: 3, kernel: 1}
      - {op: softmax, name: b, axis: 1}
      - {op: concat, inputs: [a, b, input]}
      - {op: slice, axis: 3, start: 1}
      - {op: pad, padding: [[1, 0], [0, 2], [0, 0]]}
      - {op: transpose, axes: [2, 3, 1]}
      - {op: dense, units: 2}
      - {op: conv2d, filters: 2, kernel: 2}
      - {op: reshape, shape: [3, 2]}
    loss: mse
  - name: tied weights
    input: [5]
    layers:
      - {op: embedding, name: tokens, vocabulary: 7, features: 4}
      - layer_norm
      - {op: dense, units: 7, bias: false, share: tokens}
    loss: softmax_cross_entropy
  - name: trained
    input: [5]
    layers: [{op: dense, units: 4}, batch_norm, tanh]
    sweep: {optimizer: [sgd, adamw]}
  - name: fed
    input: [2, 4, 4]
    layers: [{op: conv2d, filters: 2, kernel: 3}, flatten, {op: dense, units: 3}]
    loss: softmax_cross_entropy
    sweep: {feed: [new, in_place, zero_copy, pinned]}
