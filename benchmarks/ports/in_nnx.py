from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from benchmarks import ports as p

_RNGS = nnx.Rngs(0)
_conv = partial(nnx.Conv, use_bias=False, rngs=_RNGS)
_dense = partial(nnx.Linear, rngs=_RNGS)
_batch_norm = partial(nnx.BatchNorm, momentum=0.9, epsilon=p.EPS, rngs=_RNGS)


class ResidualBlock(nnx.Module):  # type: ignore[misc]
    def __init__(self, before: int, width: int, number: int) -> None:
        stride = 1 if before == width else 2
        padding = "SAME" if p.makes("padding", number) else 1
        self.first = _conv(before, width, (3, 3), stride, padding=padding)
        self.first_norm = _batch_norm(width)
        self.second = _conv(width, width, (3, 3))
        self.second_norm = _batch_norm(width)
        self.skip = (
            nnx.Sequential(_conv(before, width, (1, 1), 2), _batch_norm(width))
            if stride == 2
            else None
        )

    def __call__(self, x: Any) -> Any:
        skipped = self.skip(x) if self.skip else x
        return nnx.relu(
            skipped + self.second_norm(self.second(nnx.relu(self.first_norm(self.first(x)))))
        )


class ResNet(nnx.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        widths = [width for width in p.WIDTHS for _ in range(p.BLOCKS)]
        self.stem = _conv(3, widths[0], (7, 7), 2, padding=3)
        self.stem_norm = _batch_norm(widths[0])
        self.body = nnx.Sequential(
            *map(ResidualBlock, [widths[0], *widths], widths, range(len(widths)))
        )
        self.classifier = _dense(widths[-1], p.CLASSES)

    def __call__(self, x: Any) -> Any:
        x = nnx.max_pool(nnx.relu(self.stem_norm(self.stem(x))), (3, 3), (2, 2), ((1, 1), (1, 1)))
        return self.classifier(self.body(x).mean((1, 2)))


class DecoderBlock(nnx.Module):  # type: ignore[misc]
    def __init__(self, number: int) -> None:
        self.number = number
        self.ln1 = nnx.LayerNorm(p.FEATURES, epsilon=p.EPS, rngs=_RNGS)
        self.attention = nnx.MultiHeadAttention(p.HEADS, p.FEATURES, decode=False, rngs=_RNGS)
        self.ln2 = nnx.LayerNorm(
            p.FEATURES, epsilon=1e-6 if p.makes("eps", number) else p.EPS, rngs=_RNGS
        )
        self.fc1 = _dense(p.FEATURES, 4 * p.FEATURES)
        self.fc2 = _dense(4 * p.FEATURES, p.FEATURES)
        self.dropout = nnx.Dropout(0.3 if p.MISTAKE == "dropout" else p.DROPOUT, rngs=_RNGS)

    def __call__(self, x: Any) -> Any:
        x = x + self.attention(self.ln1(x), mask=nnx.make_causal_mask(x[..., 0]))
        hidden = nnx.gelu(self.fc1(self.ln2(x)), approximate=p.makes("gelu", self.number))
        hidden = jax.lax.stop_gradient(hidden) if p.makes("gradient", self.number) else hidden
        return x + self.dropout(self.fc2(hidden))


class Gpt(nnx.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        self.wte = nnx.Embed(p.VOCABULARY, p.FEATURES, rngs=_RNGS)
        self.wpe = nnx.Embed(p.POSITIONS, p.FEATURES, rngs=_RNGS)
        self.body = nnx.Sequential(*map(DecoderBlock, range(p.DEPTH)))
        self.ln_f = nnx.LayerNorm(p.FEATURES, epsilon=p.EPS, rngs=_RNGS)
        self.logits = _dense(p.FEATURES, p.VOCABULARY, use_bias=False)

    def __call__(self, ids: Any) -> Any:
        return self.logits(self.ln_f(self.body(self.wte(ids) + self.wpe(jnp.arange(ids.shape[1])))))
