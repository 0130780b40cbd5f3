"""Write NumPy expressions that make arrays with a case's shapes, layouts and spread of values."""

import numpy as np

from xbench.graph.dtypes import representable
from xbench.lowering.case import Case
from xbench.lowering.codegen import Slot
from xbench.lowering.packing import quantized
from xbench.lowering.placement import Placement
from xbench.ops.base import Array, Shape

_MAX_VALUES_WRITTEN = 64

NORMAL = """\
def normal(shape, std=1.0, mean=0.0):
    return rng.standard_normal(shape, np.float32) * std + mean"""


def slot_array(slot: Slot, case: Case) -> str:
    """Return a NumPy expression for an input, a weight or a constant of the generated function."""
    if slot.constant is not None:
        return _constant(slot.constant, slot.dtype)
    if slot.kind == "input":
        return input_array(slot.name, slot.placement, slot.dtype, case)
    weight = case.graph.weights[slot.name]
    return _normal(weight.shape, slot.placement, slot.dtype, weight.std, weight.mean)


def quantized_weights(slot: Slot, case: Case) -> str:
    given = quantized(slot, case.values)
    most = int(np.abs(given.integers).max())
    scale = float(given.scales.mean())
    fields = {
        "kernel": repr(given.kernel),
        "integers": f"rng.integers({-most}, {most + 1}, {given.integers.shape!r}, 'int8')",
        "scales": f"np.full({given.scales.shape!r}, {scale:.3g}, 'float32')",
        "bias": "None" if given.bias is None else f"normal({given.bias.shape!r}, std=0.1)",
        "attributes": repr(given.attributes),
    }
    return f"SimpleNamespace({', '.join(f'{key}={text}' for key, text in fields.items())})"


def input_array(name: str, placement: Placement, dtype: str, case: Case) -> str:
    tensor = case.graph.inputs[name]
    nodes = case.graph.nodes
    shape = placement.shape(tensor.shape)
    if tensor.kind == "int":
        ids = case.values.input(name)
        low, high = (0, tensor.limit - 1) if tensor.limit else (ids.min(), ids.max())
        return f"rng.integers({int(low)}, {int(high) + 1}, size={shape!r}, dtype={dtype!r})"
    if tensor.kind == "bool":
        # Each query keeps something to attend to.
        kept = float(case.values.input(name).mean())
        return f"(rng.random({shape!r}) < {kept:.2f}) | (np.arange({int(shape[-1])}) == 0)"
    if case.values.domain(name):  # Draw values with the same range and spread as the run's.
        points = np.quantile(case.values.input(name).astype(float), np.linspace(0, 1, 12))
        levels = f"rng.random({_shape_to_draw(tensor.shape, placement)!r}), np.linspace(0, 1, 12)"
        return _placed(f"np.interp({levels}, {points.round(4).tolist()!r})", placement, dtype)
    return _normal(tensor.shape, placement, dtype, nodes[0].op.input_std if len(nodes) == 1 else 1)


def output_gradient_array(placement: Placement, case: Case) -> str:
    shape, dtype = case.graph.output.shape, case.values.output_dtype
    return _normal(shape, placement, dtype) if shape else f"np.ones((), {_host_dtype(dtype)!r})"


def _host_dtype(dtype: str) -> str:
    return str(representable(np.zeros(1), dtype).dtype)


def _shape_to_draw(shape: Shape, placement: Placement) -> Shape:
    moved = placement.channels_last_strides
    return (shape[0], *shape[2:], shape[1]) if moved else placement.shape(shape)


def _placed(text: str, placement: Placement, dtype: str, made: str = "") -> str:
    """Extend an array's expression, whose dtype is `made`, to give the wanted dtype and strides."""
    if _host_dtype(dtype) != made:
        text += f".astype({_host_dtype(dtype)!r})"
    return f"np.moveaxis({text}, -1, 1)" if placement.channels_last_strides else text


def _normal(shape: Shape, placement: Placement, dtype: str, std: float = 1, mean: float = 0) -> str:
    arguments = repr(_shape_to_draw(shape, placement))
    if std != 1:
        arguments += f", std={std:.3g}"
    if mean:
        arguments += f", mean={mean:.3g}"
    return _placed(f"normal({arguments})", placement, dtype, "float32")


def _constant(array: Array, dtype: str) -> str:
    low, high = float(array.min()), float(array.max())
    host = _host_dtype(dtype)
    if not np.isfinite([low, high]).all():
        return f"np.array({array.astype(str).tolist()!r}).astype({host!r})"
    if low == high:
        return f"np.full({array.shape!r}, {low!r}, {host!r})"
    # Ids and masks decide what is read, and so are written out.
    if array.dtype.kind != "f":
        return f"np.array({array.tolist()!r}, {host!r})"
    if array.size <= _MAX_VALUES_WRITTEN:
        return f"np.array({array.astype(float).round(6).tolist()!r}, {host!r})"
    # A large table would bury the script, and its values do not change the time.
    return f"rng.uniform({low:.3g}, {high:.3g}, {array.shape!r}).astype({host!r})"
