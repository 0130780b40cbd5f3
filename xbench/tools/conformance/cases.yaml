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

  - {name: selu, op: selu, input: [4, 20]}
  - {name: mish, op: mish, input: [4, 20]}
  - {name: logsigmoid, op: logsigmoid, input: [4, 20]}
  - {name: softsign, op: softsign, input: [4, 20]}
  - {name: hardsigmoid, op: hardsigmoid, input: [4, 20]}
  - {name: hardtanh, op: hardtanh, input: [4, 20]}
  - {name: tanhshrink, op: tanhshrink, input: [4, 20]}
  - {name: softshrink, op: softshrink, input: [4, 20]}
  - {name: hardshrink, op: hardshrink, input: [4, 20]}
  - {name: celu, op: celu, input: [4, 20]}
  - {name: softplus, op: softplus, input: [4, 20]}
  - {name: elu, op: elu, input: [4, 20]}
  - {name: abs, op: abs, input: [4, 20]}
  - {name: neg, op: neg, input: [4, 20]}
  - {name: square, op: square, input: [4, 20]}
  - {name: reciprocal, op: reciprocal, input: [4, 20]}
  - {name: sqrt, op: sqrt, input: [4, 20]}
  - {name: rsqrt, op: rsqrt, input: [4, 20]}
  - {name: exp, op: exp, input: [4, 20]}
  - {name: exp2, op: exp2, input: [4, 20]}
  - {name: expm1, op: expm1, input: [4, 20]}
  - {name: log, op: log, input: [4, 20]}
  - {name: log2, op: log2, input: [4, 20]}
  - {name: log10, op: log10, input: [4, 20]}
  - {name: log1p, op: log1p, input: [4, 20]}
  - {name: sin, op: sin, input: [4, 20]}
  - {name: cos, op: cos, input: [4, 20]}
  - {name: tan, op: tan, input: [4, 20]}
  - {name: asin, op: asin, input: [4, 20]}
  - {name: acos, op: acos, input: [4, 20]}
  - {name: atan, op: atan, input: [4, 20]}
  - {name: sinh, op: sinh, input: [4, 20]}
  - {name: cosh, op: cosh, input: [4, 20]}
  - {name: asinh, op: asinh, input: [4, 20]}
  - {name: acosh, op: acosh, input: [4, 20]}
  - {name: atanh, op: atanh, input: [4, 20]}
  - {name: erf, op: erf, input: [4, 20]}
  - {name: erfc, op: erfc, input: [4, 20]}
  - {name: floor, op: floor, input: [4, 20]}
  - {name: ceil, op: ceil, input: [4, 20]}
  - {name: round, op: round, input: [4, 20]}
  - {name: trunc, op: trunc, input: [4, 20]}
  - {name: sign, op: sign, input: [4, 20]}
  - {name: detach, op: detach, input: [4, 20]}
  - {name: elu scaled, op: elu, input: [4, 20], alpha: 0.3}
  - {name: celu scaled, op: celu, input: [4, 20], alpha: 0.3}
  - {name: softplus sharp, op: softplus, input: [4, 20], beta: 3}
  - {name: threshold, op: threshold, input: [4, 20], threshold: 0.3, value: -2}
  - {name: clamp, op: clamp, input: [4, 20], min: -0.3, max: 0.7}
  - {name: clamp from below, op: clamp, input: [4, 20], min: 0}
  - {name: prelu, op: prelu, input: [3, 4, 5], num_parameters: 3}
  - {name: prelu of one slope, op: prelu, input: [12]}
  - {name: glu, op: glu, input: [4, 5], axis: 1}
  - {name: log_softmax, op: log_softmax, input: [4, 3, 2], axis: 2}

  - {name: sub, op: sub, inputs: {a: [3, 8], b: [8]}}
  - {name: div, op: div, inputs: {a: [3, 8], b: [8]}}
  - {name: maximum, op: maximum, inputs: {a: [3, 8], b: [8]}}
  - {name: minimum, op: minimum, inputs: {a: [3, 8], b: [8]}}
  - {name: floor_divide, op: floor_divide, inputs: {a: [3, 8], b: [8]}}
  - {name: remainder, op: remainder, inputs: {a: [3, 8], b: [8]}}
  - {name: fmod, op: fmod, inputs: {a: [3, 8], b: [8]}}
  - {name: atan2, op: atan2, inputs: {a: [3, 8], b: [8]}}
  - {name: logaddexp, op: logaddexp, inputs: {a: [3, 8], b: [8]}}
  - {name: pow, op: pow, inputs: {a: [3, 8], b: [8]}}
  - {name: eq, op: eq, inputs: {a: [3, 8], b: [8]}}
  - {name: ne, op: ne, inputs: {a: [3, 8], b: [8]}}
  - {name: lt, op: lt, inputs: {a: [3, 8], b: [8]}}
  - {name: le, op: le, inputs: {a: [3, 8], b: [8]}}
  - {name: gt, op: gt, inputs: {a: [3, 8], b: [8]}}
  - {name: ge, op: ge, inputs: {a: [3, 8], b: [8]}}
  - {name: logical_and, op: logical_and, inputs: {a: [3, 8], b: [8]}}
  - {name: logical_or, op: logical_or, inputs: {a: [3, 8], b: [8]}}
  - {name: logical_xor, op: logical_xor, inputs: {a: [3, 8], b: [8]}}
  - {name: add of ids, op: add, inputs: {a: {shape: [3, 8], dtype: int}, b: {shape: [3, 1], dtype: int}}}
  - {name: floor_divide of ids, op: floor_divide, inputs: {a: {shape: [3, 8], dtype: int}, b: {shape: [3, 1], dtype: int}}}
  - {name: remainder of ids, op: remainder, inputs: {a: {shape: [3, 8], dtype: int}, b: {shape: [3, 1], dtype: int}}}
  - {name: fmod of ids, op: fmod, inputs: {a: {shape: [3, 8], dtype: int}, b: {shape: [3, 1], dtype: int}}}
  - {name: maximum of ids, op: maximum, inputs: {a: {shape: [3, 8], dtype: int}, b: {shape: [3, 1], dtype: int}}}
  - {name: mul of fewer axes, op: mul, inputs: {a: [4], b: [2, 3, 4]}}
  - {name: ne of a number, op: ne, input: {shape: [20], dtype: int}, other: 1}
  - {name: remainder of a number, op: remainder, input: [20], other: -0.3}
  - {name: pow of a whole number, op: pow, input: [20], exponent: 3}
  - {name: pow of a fraction, op: pow, input: [20], exponent: -0.75}
  - {name: logical_not, op: logical_not, input: [20]}
  - {name: where, op: where, inputs: {mask: [3, 1], a: [3, 4], b: [4]}}
  - {name: masked_fill, op: masked_fill, inputs: {x: [3, 6], mask: [1, 6]}, value: -.inf}
  - {name: cast to ids, op: cast, input: [20], to: int}
  - {name: cast to a mask, op: cast, input: [20], to: bool}
  - {name: cast of ids, op: cast, input: {shape: [20], dtype: int}, to: float}

  - {name: sum, op: sum, input: [3, 2, 4], axes: [1, 3]}
  - {name: prod, op: prod, input: [3, 2, 4], axes: [1, 3]}
  - {name: amax, op: amax, input: [3, 2, 4], axes: [1, 3]}
  - {name: amin, op: amin, input: [3, 2, 4], axes: [1, 3]}
  - {name: logsumexp, op: logsumexp, input: [3, 2, 4], axes: [1, 3]}
  - {name: var, op: var, input: [3, 2, 4], axes: [1, 3]}
  - {name: std, op: std, input: [3, 2, 4], axes: [1, 3]}
  - {name: norm, op: norm, input: [3, 2, 4], axes: [1, 3]}
  - {name: sum of ids, op: sum, input: {shape: [6], dtype: int}, keep_axes: true}
  - {name: var without correction, op: var, input: [5], correction: 0, keep_axes: true}
  - {name: norm of another power, op: norm, input: [3, 5], axes: -1, p: 3}
  - {name: any, op: any, input: [8, 2, 5], axes: 2}
  - {name: all, op: all, input: [8, 2, 5], axes: 2}
  - {name: argmax, op: argmax, input: [3, 6]}
  - {name: argmin, op: argmin, input: [5, 4], axis: 1, keep_axes: true}
  - {name: cumsum, op: cumsum, input: [7, 3], axis: 1}
  - {name: cumprod, op: cumprod, input: [7, 3], axis: 1}
  - {name: logcumsumexp, op: logcumsumexp, input: [7, 3], axis: 1}
  - {name: cummax, op: cummax, input: [7, 3], axis: 1}
  - {name: cummin, op: cummin, input: [7, 3], axis: 1}
  - {name: cumsum of ids, op: cumsum, input: {shape: [9], dtype: int}}

  - {name: gather, op: gather, inputs: {x: [5, 4], ids: [6, 4]}}
  - {name: gather broadcasts, op: gather, inputs: {x: [2, 5, 4], ids: [1, 3, 1]}, axis: 2}
  - {name: index_select, op: index_select, inputs: {x: [2, 5, 3], ids: [2, 4]}, axis: 2}
  - {name: scatter, op: scatter, inputs: {x: [6, 3], ids: [4, 3], source: [4, 3]}}
  - {name: scatter_add, op: scatter_add, inputs: {x: [2, 3], ids: [2, 7], source: [2, 7]}, axis: 2}
  - {name: index_copy, op: index_copy, inputs: {x: [2, 6], ids: [4], source: [2, 4]}, axis: 2}
  - {name: index_add, op: index_add, inputs: {x: [3, 2], ids: [7], source: [7, 2]}}
  - {name: sort, op: sort, input: [6, 3], axis: 1, descending: true}
  - {name: argsort, op: argsort, input: [2, 9]}
  - {name: argsort with ties, op: argsort, input: {shape: [20], dtype: int}, descending: true}
  - {name: topk, op: topk, input: [2, 9], k: 3}
  - {name: topk places, op: topk, input: [7, 2], k: 2, axis: 1, largest: false, indices: true}

  - {name: reshape_batch, op: reshape_batch, input: [2, 3, 4], shape: [2, 2]}
  - {name: expand, op: expand, input: [1, 3, 1], shape: [2, -1, 4]}
  - {name: tile, op: tile, input: [2, 3, 2], dims: [3, 2]}
  - {name: repeat_interleave, op: repeat_interleave, input: [2, 3], repeats: 3, axis: 1}
  - {name: flip, op: flip, input: [2, 3, 4], axes: [1, 3]}
  - {name: roll, op: roll, input: [5, 4], shifts: [2, -1], axes: [1, 2]}
  - {name: tril, op: tril, input: [4, 5], diagonal: -1}
  - {name: triu, op: triu, input: [2, 4, 3], diagonal: 1}
  - {name: pixel_shuffle, op: pixel_shuffle, input: [8, 2, 3], upscale_factor: 2}
  - {name: pixel_unshuffle, op: pixel_unshuffle, input: [2, 4, 6], downscale_factor: 2}
  - {name: pad reflect, op: pad, input: [2, 4, 3], padding: [0, [3, 1], [0, 2]], mode: reflect}
  - {name: pad replicate, op: pad, input: [2, 2, 3], padding: [0, 0, [4, 1]], mode: replicate}
  - {name: pad circular, op: pad, input: [3, 4], padding: [[1, 3], [2, 0]], mode: circular}
  - {name: constant, op: constant, input: [1], shape: [2, 2], values: [0.5, -.inf, -3.0e+38, 2]}
  - {name: constant of ids, op: constant, input: [1], shape: [3], kind: int, values: [4, 0, 7]}
  - {name: einsum, op: einsum, inputs: {a: [2, 3, 4], b: [4, 5, 2]}, equation: 'hij,jkh->kih'}
  - {name: einsum of three, op: einsum, inputs: {a: [3], b: [3, 4], c: [2, 4]}, equation: 'bi,bij,bkj->bk'}
  - {name: matmul broadcasts, op: matmul, inputs: {a: [2, 3, 4], b: [4, 5]}}
  - {name: grouped_dense, op: grouped_dense, inputs: {x: [9, 4], ids: [9]}, experts: 3, units: 5, capacity: 3}
  - {name: dense with a frozen weight, op: dense, input: [5], units: 3, freeze: [weight]}

  - {name: conv1d circular, op: conv1d, input: [2, 7], filters: 3, kernel: 4, padding: same, padding_mode: circular}
  - {name: conv2d reflect, op: conv2d, input: [2, 5, 6], filters: 3, kernel: 3, stride: 2, padding: [1, 2], padding_mode: reflect}
  - {name: conv_transpose1d, op: conv_transpose1d, input: [3, 5], filters: 2, kernel: 3, stride: 2, padding: 1, output_padding: 1}
  - {name: conv_transpose3d, op: conv_transpose3d, input: [2, 2, 3, 4], filters: 3, kernel: [2, 3, 3], stride: [1, 2, 2], padding: same}
  - {name: max_pool1d, op: max_pool1d, input: [3, 10], kernel: 3, stride: 2, padding: 1}
  - {name: max_pool2d dilated, op: max_pool2d, input: [2, 8, 9], kernel: [2, 3], stride: [1, 2], dilation: 2, padding: 1}
  - {name: max_pool3d, op: max_pool3d, input: [2, 4, 5, 6], kernel: [2, 3, 2], stride: 2, padding: [0, 1, 0], ceil_mode: true}
  - {name: avg_pool1d, op: avg_pool1d, input: [3, 10], kernel: 3, stride: 2, padding: 1, count_padding: false}
  - {name: avg_pool2d larger than its input, op: avg_pool2d, input: [2, 2, 3], kernel: 5, ceil_mode: true}
  - {name: avg_pool3d, op: avg_pool3d, input: [2, 4, 5, 6], kernel: [2, 3, 2], stride: 2, padding: [0, 1, 0]}
  - {name: adaptive_avg_pool1d, op: adaptive_avg_pool1d, input: [2, 7], size: 3}
  - {name: adaptive_avg_pool3d, op: adaptive_avg_pool3d, input: [2, 4, 5, 3], size: [2, 3, 1]}
  - {name: adaptive_max_pool1d, op: adaptive_max_pool1d, input: [2, 8], size: 2}
  - {name: adaptive_max_pool2d, op: adaptive_max_pool2d, input: [2, 7, 5], size: [3, 4]}
  - {name: adaptive_max_pool3d, op: adaptive_max_pool3d, input: [2, 4, 5, 3], size: 2}
  - {name: interpolate, op: interpolate, input: [2, 4, 7], size: [7, 3]}
  - {name: interpolate a line, op: interpolate, input: [2, 5], scale: 1.7, method: nearest_exact}
  - {name: interpolate linearly, op: interpolate, input: [2, 4, 7], size: [7, 3], method: bilinear}
  - {name: interpolate a volume, op: interpolate, input: [2, 2, 4, 3], size: [3, 3, 5], method: linear, align_corners: true}
  - {name: interpolate bicubic, op: interpolate, input: [2, 4, 7], size: [7, 5], method: bicubic}
  - {name: interpolate by area, op: interpolate, input: [2, 7, 5], size: 3, method: area}
  - {name: layer_norm of two axes, op: layer_norm, input: [2, 3, 4], axes: [2, 3], bias: false}
  - {name: layer_norm of channels, op: layer_norm, input: [5, 3, 2], axes: 1}
  - {name: rms_norm without weights, op: rms_norm, input: [3, 8], elementwise_affine: false}
  - {name: batch_norm without weights, op: batch_norm, input: [3, 4, 5], affine: false}
  - {name: group_norm without weights, op: group_norm, input: [6, 3, 4], groups: 2, affine: false}
  - {name: instance_norm, op: instance_norm, input: [3, 4, 5]}
  - {name: instance_norm with weights, op: instance_norm, input: [3, 9], affine: true}
  - {name: attention biased by head, op: attention, inputs: {q: [3, 8], k: [4, 4], v: [4, 4], mask: {shape: [4, 3, 4], dtype: float}}, heads: 4, kv_heads: 2}
  - {name: attention decoding, op: attention, inputs: {q: [1, 16], k: [1, 8], v: [1, 8]}, heads: 4, kv_heads: 2, causal: true, cache: 6, train: false}
  - {name: attention after a cache, op: attention, inputs: {q: [3, 8], k: [3, 8], v: [3, 12], mask: [1, 7]}, heads: 2, causal: true, cache: 4, train: false}
  - {name: attention filling a cache, op: attention, input: [5, 8], heads: 2, causal: true, cache: 0, train: false}
  - {name: rotary with an offset, op: rotary, input: [2, 12], heads: 2, offset: 9, train: false}
  - {name: dense int8, op: dense, input: [2, 24], units: 7, quantize: int8, train: false}
  - {name: dense int4, op: dense, input: [2, 64], units: 16, quantize: int4, train: false}
  - {name: conv1d int8, op: conv1d, input: [4, 9], filters: 6, kernel: 3, groups: 2, dilation: 2, padding: 1, quantize: int8, train: false}
  - {name: conv2d int8, op: conv2d, input: [3, 6, 7], filters: 4, kernel: 3, stride: 2, padding: same, quantize: int8, train: false}
  - {name: conv3d int8, op: conv3d, input: [2, 4, 5, 4], filters: 3, kernel: 2, padding: 1, bias: false, quantize: int8, train: false}
  - {name: attention with wider values, op: attention, inputs: {q: [3, 4], k: [5, 4], v: [5, 6]}, heads: 2}
  - {name: rnn, op: rnn, input: [4, 3], units: 5}
  - {name: rnn from a state, op: rnn, inputs: {x: [3, 4], h: [6]}, units: 3, nonlinearity: relu, bidirectional: true}
  - {name: lstm from a state, op: lstm, inputs: {x: [3, 4], h: [3], c: [3]}, units: 3}
  - {name: lstm with its last cell, op: lstm, inputs: {x: [3, 4], h: [6], c: [6]}, units: 3, bidirectional: true, last_cell: true}
  - {name: gru without biases, op: gru, inputs: {x: [3, 4], h: [3]}, units: 3, bias: false}

  - {name: nll_loss, op: nll_loss, input: [4, 5]}
  - {name: huber_loss, op: huber_loss, input: [3, 4], delta: 0.7}
  - {name: smooth_l1_loss, op: smooth_l1_loss, input: [3, 4], beta: 0.7}
  - {name: l1_loss, op: l1_loss, input: [3, 4]}
  - {name: binary_cross_entropy, op: binary_cross_entropy, input: [3, 4]}
  - {name: binary_cross_entropy_with_logits, op: binary_cross_entropy_with_logits, input: [3, 4]}
  - {name: kl_div, op: kl_div, input: [3, 4]}
  - {name: poisson_nll_loss, op: poisson_nll_loss, input: [3, 4]}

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
  - name: shared tensors and ids
    input: {shape: [6], dtype: int}
    layers:
      - {op: embedding, name: words, vocabulary: 7, features: 4, freeze: true}
      - {op: ne, other: 0, inputs: input}
      - {op: cast, to: int}
      - {op: cumsum, name: positions}
      - {op: parameter, name: table, shape: [7, 4], batched: false}
      - {op: index_select, name: placed, inputs: [table, positions]}
      - {op: constant, name: gains, shape: [4], values: [1, 2, -1, 0.5]}
      - {op: mul, inputs: [words, placed, gains]}
      - {op: reshape_batch, shape: [2, 4]}
      - {op: conv1d, filters: 3, kernel: 2}
      - {op: reshape_batch, shape: [27]}
    loss: l1_loss
  - name: trained
    input: [5]
    layers: [{op: dense, units: 4}, batch_norm, tanh]
    sweep: {optimizer: [sgd, adamw]}
  - name: fed
    input: [2, 4, 4]
    layers: [{op: conv2d, filters: 2, kernel: 3}, flatten, {op: dense, units: 3}]
    loss: softmax_cross_entropy
    sweep: {feed: [new, in_place, zero_copy, pinned]}
