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
# The decoder of llm_serving.
VOCABULARY, FEATURES, HIDDEN, DEPTH = 49152, 576, 1536, 30
HEADS, KV_HEADS, HEAD_SIZE, EARLIER_TOKENS = 9, 3, 64, 1024
# Its matrices in each layer, as outputs and inputs: q, k, v, out, gate, up and down.
MATRICES = ((576, 576), (192, 576), (192, 576), (576, 576), (1536, 576), (1536, 576), (576, 1536))
# Quantized dense layers: rows, features and units.
INT8_DENSE = {"token": (1, 2048, 2048), "prompt": (128, 576, 1536), "batch": (512, 1024, 1024)}
# A quantized 3×3 convolution: batch, channels and size.
INT8_CONV = (8, 64, 28)
