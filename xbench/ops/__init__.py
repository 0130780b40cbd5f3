"""The built-in ops. A class with a `name` in one of these modules is an op."""

from xbench.ops import (
    activation,
    arithmetic,
    attention,
    convolution,
    linear,
    loss,
    normalization,
    pooling,
    recurrent,
    resampling,
    scaling,
    structure,
)
from xbench.ops.base import Op

_FAMILIES = (
    convolution,
    pooling,
    resampling,
    linear,
    normalization,
    activation,
    attention,
    recurrent,
    structure,
    arithmetic,
    scaling,
    loss,
)

BUILTIN_OPS: dict[str, type[Op]] = {
    member.name: member
    for family in _FAMILIES
    for member in vars(family).values()
    if isinstance(member, type) and issubclass(member, Op) and "name" in vars(member)
}
# A plugin may have taken the name of a later op before it was built in, and then keeps it.
RESERVED_OPS = BUILTIN_OPS.keys() - {"clone", "contiguous"}
