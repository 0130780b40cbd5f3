"""torch 2.13 on the CPU leaves part of a bfloat16 weight gradient unwritten.

It does so where a tap of a channels-last kernel meets only padding. Exits 1 if the fault shows.
"""

import sys

import torch

wrong = 0
for _ in range(200):
    leftovers = [torch.full((size,), 1e30) for size in (16, 64, 256, 1024, 4096)]
    del leftovers
    x, weight = (
        torch.randn(shape).bfloat16().contiguous(memory_format=torch.channels_last)
        for shape in ((1, 4, 1, 2), (4, 2, 1, 2))
    )
    y = torch.conv2d(x, weight.requires_grad_(), stride=(1, 3), padding=(0, 1), groups=2)
    (gradient,) = torch.autograd.grad(y, weight, torch.ones_like(y))
    wrong += bool(gradient[..., 0].any())
print(f"The gradient of the first tap should be 0, and was not in {wrong} of 200 calls.")
sys.exit(wrong > 0)
