name: feed
description: Ways to bring a batch from NumPy arrays to a framework.
batch: 64
benchmarks:
  - name: alone
    inputs:
      images: [512, 20, 20]
      labels: {shape: [1], dtype: int}
    train: false
    layers: [identity]
    sweep: {feed: [new, in_place, zero_copy]}

  - name: dense
    input: [512, 20, 20]
    layers: [flatten, {op: dense, name: dense, units: 512}]
    loss: softmax_cross_entropy
    sweep: {feed: [resident, new, in_place, zero_copy]}

  - name: batches
    input: [512, 20, 20]
    feed: new
    train: false
    layers: [identity]
    sweep: {batch: 32..63}

  - name: embedding
    input: [400]
    feed: new
    layers: [{op: embedding, name: embedding, vocabulary: 10000, features: 512}]

  - name: changing_ids
    batch: 1
    input: [7]
    feed: new
    layers: [{op: embedding, name: embedding, vocabulary: 10000, features: 512}]
    vary: {input.1: [7, 14]}

  - name: pointwise
    input: [512, 20, 20]
    feed: new
    layers: [{op: conv2d, name: conv, filters: 512, kernel: 1}]

  - name: classifier
    batch: 256
    input: [8, 20, 20]
    layers: [flatten, {op: dense, name: dense, units: 32}]
    loss: softmax_cross_entropy
    sweep: {feed: [new, in_place, zero_copy]}
