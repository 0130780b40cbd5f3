"""Implements loss functions in PyTorch."""

import torch.nn.functional as F
from torch import Tensor

from xbench_torch.kernels.shared import Kernel


def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.ndim > 2:
        logits, labels = logits.flatten(0, -2), labels.flatten()
    return F.cross_entropy(logits, labels)


nll_loss: Kernel = lambda x, labels: F.nll_loss(x.flatten(0, -2), labels.flatten())
mse: Kernel = lambda x, target: F.mse_loss(x, target)
l1_loss: Kernel = lambda x, target: F.l1_loss(x, target)
huber_loss: Kernel = lambda x, target, *, delta: F.huber_loss(x, target, delta=delta)
smooth_l1_loss: Kernel = lambda x, target, *, beta: F.smooth_l1_loss(x, target, beta=beta)
binary_cross_entropy: Kernel = lambda x, target: F.binary_cross_entropy(x, target)
binary_cross_entropy_with_logits: Kernel = lambda x, target: F.binary_cross_entropy_with_logits(
    x, target
)
kl_div: Kernel = lambda x, target: F.kl_div(x, target, reduction="sum") / x.numel()
poisson_nll_loss: Kernel = lambda x, target: F.poisson_nll_loss(x, target)
