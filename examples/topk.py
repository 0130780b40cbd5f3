"""Two ways to find the largest values of each sample, for `xbench race`."""

import torch


def by_sorting(x: torch.Tensor, k: int = 5) -> torch.Tensor:
    return x.sort(descending=True).values[:, :k]


def by_topk(x: torch.Tensor, k: int = 5) -> torch.Tensor:
    return x.topk(k).values


def make_arguments(n: int) -> tuple[torch.Tensor]:
    return (torch.randn(8, n),)
