"""Refuse a layer that uses a rare feature of its op, unless the kernel opts in with a keyword.

This lets an adapter begin with simple kernels. A layer that needs more is `unsupported`, because
a kernel that ignored the feature would compute something else.
"""

from collections.abc import Collection

from xbench.errors import Unsupported
from xbench.ops.attention import Attention, Rotary
from xbench.ops.base import Op, Shapes
from xbench.ops.normalization import OverAxes, OverChannels
from xbench.ops.pooling import MaxPool
from xbench.ops.recurrent import Recurrence
from xbench.ops.structure import Pad

# A kernel for `rotary` may take the table of cosines, which includes the offset.
_ALTERNATIVES = {"offset": ("offset", "cos")}


def require_features(op: Op, shapes: Shapes, keywords: Collection[str]) -> None:
    """Raise Unsupported if the layer uses a feature that its kernel's `keywords` leave out."""
    for feature, used in _features(op, shapes).items():
        choices = _ALTERNATIVES.get(feature, (feature,))
        if used and not any(keyword in keywords for keyword in choices):
            raise Unsupported(
                f"the adapter's kernel for {op.kernel_name} does not take `{' or '.join(choices)}`"
            )


def _features(op: Op, shapes: Shapes) -> dict[str, bool]:
    """Return the keyword of each of the op's rarer features, and whether this layer uses it."""
    match op:
        case MaxPool():
            return {"dilation": max(op.dilation) > 1}
        case Pad():
            return {"padding_mode": op.mode != "constant"}
        case OverAxes():
            has_all_weights = len(op.weights(shapes)) == (2 if op.centred else 1)
            return {"axes": op.axes != (-1,) or not has_all_weights}
        case OverChannels():
            return {"affine": not op.affine}
        case Attention():
            return {
                "head_mask": op.arguments(shapes)["head_mask"],
                "value_size": op.output_shape(shapes) != shapes[0],
            }
        case Rotary():
            return {"offset": op.offset != 0}
        case Recurrence():
            return {
                "biased": not op.bias,
                "from_state": len(shapes) > 1,
                "last_cell": op.gives_cell,
            }
    return {}
