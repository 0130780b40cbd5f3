"""A fast and a slow way to normalize each token, for `xbench explain`."""

import torch


def vectorized(x: torch.Tensor) -> torch.Tensor:
    x = x - x.mean(-1, keepdim=True)
    return x / x.norm(dim=-1, keepdim=True)


def looped(x: torch.Tensor) -> torch.Tensor:
    x = x - x.mean(-1, keepdim=True)
    tokens = [token / token.norm(dim=-1, keepdim=True) for token in x.unbind(1)]
    return torch.stack(tokens, 1)
