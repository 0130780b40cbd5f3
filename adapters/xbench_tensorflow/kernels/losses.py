"""Implements loss functions in TensorFlow."""

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.shared import Kernel, mean_of


def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return mean_of(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def huber_loss(x: Tensor, target: Tensor, *, delta: float) -> Tensor:
    error = tf.abs(x - target)
    return mean_of(tf.where(error < delta, error * error / 2, delta * (error - delta / 2)))


nll_loss: Kernel = lambda x, labels: -mean_of(tf.gather(x, labels, batch_dims=len(labels.shape)))
mse: Kernel = lambda x, target: mean_of(tf.math.squared_difference(x, target))
l1_loss: Kernel = lambda x, target: mean_of(tf.abs(x - target))
smooth_l1_loss: Kernel = lambda x, target, *, beta: huber_loss(x, target, delta=beta) / beta
binary_cross_entropy: Kernel = lambda x, target: (
    -mean_of(target * tf.math.log(x) + (1 - target) * tf.math.log1p(-x))
)
binary_cross_entropy_with_logits: Kernel = lambda x, target: mean_of(
    tf.nn.sigmoid_cross_entropy_with_logits(target, x)
)
kl_div: Kernel = lambda x, target: mean_of(target * (tf.math.log(target) - x))
poisson_nll_loss: Kernel = lambda x, target: mean_of(tf.nn.log_poisson_loss(target, x))
