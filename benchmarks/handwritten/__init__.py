"""The same work written by hand in each framework, with nothing of xbench in it."""

from collections.abc import Callable, Iterator
from typing import Any

# A layer's name, the phase, and a call that returns when the work is done.
Calls = Iterator[tuple[str, str, Callable[[], Any]]]

BATCH = 128
# Each convolution's name suffix, its input's channels and size, and its output's size.
STAGES = (("1", 3, 32, 36), ("2", 32, 18, 22), ("3", 32, 11, 15))
# The transformer block: batch, tokens, features, heads.
BLOCK = (8, 128, 512, 8)
RESNET_BATCH = 4
# Each residual block's input channels, filters and stride.
RESNET18 = (
    (64, 64, 1),
    (64, 64, 1),
    (64, 128, 2),
    (128, 128, 1),
    (128, 256, 2),
    (256, 256, 1),
    (256, 512, 2),
    (512, 512, 1),
)
LEARNING_RATE = 1e-7
