"""A NumPy framework whose options and variants all do the same work."""

from typing import Any

import numpy as np

from xbench.plugin import Adapter, Framework, Option, Variant, hookimpl


def dense(x: Any, *, weight: Any, bias: Any) -> Any:
    return x @ weight.T + bias


class Equal(Adapter):
    kernels = {"dense": dense}

    def to_device(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype)

    def to_host(self, tensor: Any) -> Any:
        return np.asarray(tensor)


@hookimpl
def xbench_frameworks() -> list[Framework]:
    option = Option(name="colour", values=tuple("abcde"), help="It changes nothing.")
    return [Framework(name="equal", adapter=Equal, options=(option,))]


@hookimpl
def xbench_variants(framework: str) -> list[Variant]:
    return [Variant(name=name, ops=("dense",), kernel=dense, help="The same.") for name in "abcd"]
