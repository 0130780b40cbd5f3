name: googlenet
description: GoogLeNet (Inception v1), without auxiliary heads or batch norm.
batch: 128
blocks:
  conv:
    args: {filters: null, kernel: 3, stride: 1, padding: same}
    layers:
      - {op: conv2d, name: conv, filters: $filters, kernel: $kernel, stride: $stride, padding: $padding}
      - {op: relu, name: relu}
  inception:
    args: {one: null, reduce3: null, three: null, reduce5: null, five: null, project: null}
    layers:
      - {block: conv, name: one, filters: $one, kernel: 1}
      - {block: conv, name: reduce3, filters: $reduce3, kernel: 1, inputs: input}
      - {block: conv, name: three, filters: $three}
      - {block: conv, name: reduce5, filters: $reduce5, kernel: 1, inputs: input}
      - {block: conv, name: five, filters: $five, kernel: 5}
      - {op: max_pool2d, name: pool, kernel: 3, stride: 1, padding: 1, inputs: input}
      - {block: conv, name: project, filters: $project, kernel: 1}
      - {op: concat, name: concat, inputs: [one, three, five, project]}
benchmarks:
  - name: googlenet
    input: [3, 224, 224]
    layers:
      - {block: conv, name: conv1, filters: 64, kernel: 7, stride: 2, padding: 3}
      - {op: max_pool2d, name: pool1, kernel: 3, stride: 2, ceil_mode: true}
      - {op: local_response_norm, name: norm1}
      - {block: conv, name: reduce2, filters: 64, kernel: 1}
      - {block: conv, name: conv2, filters: 192}
      - {op: local_response_norm, name: norm2}
      - {op: max_pool2d, name: pool2, kernel: 3, stride: 2, ceil_mode: true}
      - {block: inception, name: inception3a, one: 64, reduce3: 96, three: 128, reduce5: 16, five: 32, project: 32}
      - {block: inception, name: inception3b, one: 128, reduce3: 128, three: 192, reduce5: 32, five: 96, project: 64}
      - {op: max_pool2d, name: pool3, kernel: 3, stride: 2, ceil_mode: true}
      - {block: inception, name: inception4a, one: 192, reduce3: 96, three: 208, reduce5: 16, five: 48, project: 64}
      - {block: inception, name: inception4b, one: 160, reduce3: 112, three: 224, reduce5: 24, five: 64, project: 64}
      - {block: inception, name: inception4c, one: 128, reduce3: 128, three: 256, reduce5: 24, five: 64, project: 64}
      - {block: inception, name: inception4d, one: 112, reduce3: 144, three: 288, reduce5: 32, five: 64, project: 64}
      - {block: inception, name: inception4e, one: 256, reduce3: 160, three: 320, reduce5: 32, five: 128, project: 128}
      - {op: max_pool2d, name: pool4, kernel: 3, stride: 2, ceil_mode: true}
      - {block: inception, name: inception5a, one: 256, reduce3: 160, three: 320, reduce5: 32, five: 128, project: 128}
      - {block: inception, name: inception5b, one: 384, reduce3: 192, three: 384, reduce5: 48, five: 128, project: 128}
      - {op: global_avg_pool, name: pool5}
      - {op: dropout, name: dropout, rate: 0.4}
      - {op: dense, name: fc, units: 1000}
    loss: softmax_cross_entropy
