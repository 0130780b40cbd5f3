"""A ResNet and a GPT in torch, Flax and Keras, each written as its users would.

`MISTAKE` names a porting mistake for the ports to make, and `SMALL` shrinks the models for tests.
"""

import os

MISTAKE = os.environ.get("MISTAKE", "")


def is_small() -> bool:
    return bool(os.environ.get("SMALL"))


WIDTHS, BLOCKS, CLASSES = ((8, 16), 1, 10) if is_small() else ((64, 128, 256, 512), 2, 1000)
VOCABULARY, POSITIONS, FEATURES, HEADS, DEPTH = (
    (50, 16, 16, 2, 2) if is_small() else (2048, 128, 256, 4, 4)
)
DROPOUT, EPS = 0.1, 1e-5


def makes(mistake: str, block: int) -> bool:
    """Each mistake is in one block alone: the second, or the first with a stride."""
    return mistake == MISTAKE and block == (BLOCKS if mistake == "padding" else 1)
