"""The registry of built-in ops, collected from the classes and tables of each module."""

from collections.abc import Iterator
from types import ModuleType

from xbench.ops import (
    activation,
    arithmetic,
    attention,
    convolution,
    einsum,
    indexing,
    linear,
    loss,
    normalization,
    pointwise,
    pooling,
    rearranging,
    recurrent,
    reduction,
    resampling,
    structure,
    tensors,
)
from xbench.ops.base import Op


def _ops_in(*modules: ModuleType) -> Iterator[type[Op]]:
    """Yield the named ops that the modules define, as classes or in tuples."""
    for module in modules:
        for member in vars(module).values():
            for op in member if isinstance(member, tuple) else (member,):
                named = isinstance(op, type) and issubclass(op, Op) and "name" in vars(op)
                if named and op.__module__ == module.__name__:
                    yield op


FAMILIES: dict[str, list[type[Op]]] = {
    title: list(_ops_in(*modules))
    for title, modules in {
        "Convolutions, pools and resizing": (convolution, pooling, resampling),
        "Products and tensors": (linear, einsum, tensors),
        "Norms": (normalization,),
        "Attention and recurrences": (attention, recurrent),
        "Activations and functions of one value": (activation, pointwise),
        "Arithmetic, comparisons and masks": (arithmetic,),
        "Reductions": (reduction,),
        "Indexing and sorting": (indexing,),
        "Structure": (structure, rearranging),
        "Losses": (loss,),
    }.items()
}
BUILTIN_OPS: dict[str, type[Op]] = {op.name: op for ops in FAMILIES.values() for op in ops}
# An attribute, such as `cache` or `quantize`, selects these kernels in place of the op's own.
OTHER_KERNELS = (
    *("cached_attention", "dense_int8", "dense_int4"),
    *("conv1d_int8", "conv2d_int8", "conv3d_int8"),
)
