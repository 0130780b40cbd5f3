"""In float16, torch 2.13 gives a mean nll_loss over 140,000 items a gradient of zero.

float16 can hold the true gradient. Exits 1 if the fault shows.
"""

import sys

import torch

ITEMS = 140_000
scores = torch.zeros(ITEMS, 2, dtype=torch.float16, requires_grad=True)
loss = torch.nn.functional.nll_loss(scores, torch.zeros(ITEMS, dtype=torch.int64))
(gradient,) = torch.autograd.grad(loss, scores)
print(f"The gradient should be {-1 / ITEMS:.3g}, and is {gradient[0, 0]:.3g}.")
sys.exit(not gradient.any())
