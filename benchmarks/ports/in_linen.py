from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from benchmarks import ports as p

_conv = partial(nn.Conv, use_bias=False)


class ResNet(nn.Module):  # type: ignore[misc]
    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, x: Any, train: bool) -> Any:
        norm = partial(nn.BatchNorm, use_running_average=not train, momentum=0.9, epsilon=p.EPS)
        x = nn.relu(norm()(_conv(p.WIDTHS[0], (7, 7), 2, 3)(x)))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME" if p.MISTAKE == "pool" else ((1, 1), (1, 1)))
        for number, width in enumerate(w for w in p.WIDTHS for _ in range(p.BLOCKS)):
            stride = 1 if x.shape[-1] == width else 2
            y = _conv(width, (3, 3), stride, "SAME" if p.makes("padding", number) else 1)(x)
            y = norm()(_conv(width, (3, 3))(nn.relu(norm()(y))))
            x = nn.relu(y + (x if stride == 1 else norm()(_conv(width, (1, 1), 2)(x))))
        return nn.Dense(p.CLASSES)(x.mean((1, 2)))


class Projection(nn.Dense):  # type: ignore[misc]
    def __call__(self, x: Any) -> Any:
        super().__call__(x)
        weights = self.variables["params"]
        return x @ weights["kernel"].T + weights["bias"]


class DecoderBlock(nn.Module):  # type: ignore[misc]
    number: int

    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, x: Any, deterministic: bool) -> Any:
        normed = nn.LayerNorm(p.EPS)(x)
        # Not in the baseline's order.
        k, q, v = (nn.Dense(p.FEATURES)(normed).reshape(*x.shape[:2], p.HEADS, -1) for _ in "kqv")
        attended = nn.dot_product_attention(q, k, v, mask=nn.make_causal_mask(x[..., 0]))
        project = Projection if p.makes("transposed", self.number) else nn.Dense
        x = x + project(p.FEATURES)(attended.reshape(x.shape))
        hidden = nn.Dense(4 * p.FEATURES)(
            nn.LayerNorm(1e-6 if p.makes("eps", self.number) else p.EPS)(x)
        )
        hidden = nn.gelu(hidden, approximate=p.makes("gelu", self.number))
        hidden = jax.lax.stop_gradient(hidden) if p.makes("gradient", self.number) else hidden
        return x + nn.Dropout(p.DROPOUT, deterministic=deterministic)(nn.Dense(p.FEATURES)(hidden))


class Gpt(nn.Module):  # type: ignore[misc]
    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, ids: Any, train: bool = False) -> Any:
        x = nn.Embed(p.VOCABULARY, p.FEATURES)(ids)
        x += nn.Embed(p.POSITIONS, p.FEATURES)(jnp.arange(ids.shape[1]))
        for number in range(p.DEPTH):
            x = DecoderBlock(number)(x, not train)
        return nn.Dense(p.VOCABULARY, use_bias=False)(nn.LayerNorm(p.EPS)(x))
