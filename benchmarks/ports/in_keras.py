from functools import partial
from typing import Any

import keras
from keras import layers, ops

from benchmarks import ports as p


def _conv_and_norm(x: Any, width: int, size: int, stride: int, same: bool = False) -> Any:
    same = same or stride == 1
    x = x if same or size == 1 else layers.ZeroPadding2D(size // 2)(x)
    x = layers.Conv2D(width, size, stride, "same" if same else "valid", use_bias=False)(x)
    return layers.BatchNormalization(momentum=0.9, epsilon=p.EPS)(x)


def resnet() -> Any:
    images = keras.Input((None, None, 3))
    x = layers.ReLU()(_conv_and_norm(images, p.WIDTHS[0], 7, 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for number, width in enumerate(w for w in p.WIDTHS for _ in range(p.BLOCKS)):
        stride = 1 if x.shape[-1] == width else 2
        y = layers.ReLU()(_conv_and_norm(x, width, 3, stride, p.makes("padding", number)))
        y = _conv_and_norm(y, width, 3, 1)
        x = layers.ReLU()(y + (x if stride == 1 else _conv_and_norm(x, width, 1, 2)))
    return keras.Model(images, layers.Dense(p.CLASSES)(layers.GlobalAveragePooling2D()(x)))


class DecoderBlock(layers.Layer):  # type: ignore[misc]
    def __init__(self, number: int) -> None:
        super().__init__()
        self.before = layers.LayerNormalization(epsilon=p.EPS)
        self.attention = layers.MultiHeadAttention(p.HEADS, p.FEATURES // p.HEADS)
        self.between = layers.LayerNormalization(epsilon=1e-3 if p.makes("eps", number) else p.EPS)
        gelu = partial(keras.activations.gelu, approximate=p.makes("gelu", number))
        self.widen = layers.Dense(4 * p.FEATURES, gelu, trainable=not p.makes("gradient", number))
        self.narrow = layers.Dense(p.FEATURES)
        self.dropout = layers.Dropout(p.DROPOUT)

    def call(self, x: Any) -> Any:
        normed = self.before(x)
        x = x + self.attention(normed, normed, use_causal_mask=True)
        return x + self.dropout(self.narrow(self.widen(self.between(x))))


class Gpt(keras.Model):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.words = layers.Embedding(p.VOCABULARY, p.FEATURES)
        self.places = layers.Embedding(p.POSITIONS, p.FEATURES)
        self.stack = [DecoderBlock(number) for number in range(p.DEPTH)]
        self.last = layers.LayerNormalization(epsilon=p.EPS)
        self.out = layers.Dense(p.VOCABULARY, use_bias=False)

    def call(self, ids: Any, training: bool = False) -> Any:
        x = self.words(ids) + self.places(ops.arange(ids.shape[1]))
        for block in self.stack:
            x = block(x, training=training)
        return self.out(self.last(x))
