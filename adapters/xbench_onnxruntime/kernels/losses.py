"""Implements loss functions as ONNX nodes."""

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.pointwise import log, mul, scale, square, sub
from xbench_onnxruntime.kernels.shared import Kernel, Shapes


def _of_labels(op: str) -> Kernel:
    def kernel(x: Symbol, labels: Symbol, *, input_shapes: Shapes) -> Symbol:
        return node(
            op, node("Reshape", x, (-1, input_shapes[0][-1])), node("Reshape", labels, (-1,))
        )

    return kernel


def _mean(x: Symbol) -> Symbol:
    return node("ReduceMean", x, keepdims=0)


def huber_loss(x: Symbol, target: Symbol, *, delta: float) -> Symbol:
    error = node("Abs", sub(x, target))
    near = node("Min", error, float(delta))
    return _mean(mul(near, sub(error, node("Mul", near, 0.5))))


def binary_cross_entropy(x: Symbol, target: Symbol) -> Symbol:
    log_complement = log(scale(x, factor=-1, offset=1))
    return _mean(sub(mul(target, sub(log_complement, log(x))), log_complement))


softmax_cross_entropy = _of_labels("SoftmaxCrossEntropyLoss")
nll_loss = _of_labels("NegativeLogLikelihoodLoss")
mse: Kernel = lambda x, target: _mean(square(sub(x, target)))
l1_loss: Kernel = lambda x, target: _mean(node("Abs", sub(x, target)))
smooth_l1_loss: Kernel = lambda x, target, *, beta: scale(
    huber_loss(x, target, delta=beta), factor=1 / beta
)
binary_cross_entropy_with_logits: Kernel = lambda x, target: _mean(
    sub(node("Softplus", x), mul(x, target))
)
kl_div: Kernel = lambda x, target: _mean(mul(target, sub(log(target), x)))
poisson_nll_loss: Kernel = lambda x, target: _mean(sub(node("Exp", x), mul(target, x)))
