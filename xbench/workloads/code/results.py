"""The outputs, gradients and side effects of a call, in the form that a worker sends back."""

from collections import namedtuple
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from xbench.lowering.work import OUTPUT, gradient_label
from xbench.ops.base import Array
from xbench.verify.oracle import Observation

_STRUCTURE = "structure"


class FrozenModel(BaseModel):
    """An immutable pydantic model that refuses unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class ResultNode(FrozenModel):
    """A description of one container or leaf in a call's nested output, without array values."""

    kind: Literal["array", "number", "value", "dict", "object", "list", "tuple", "named tuple"]
    items: dict[str, "ResultNode"] = {}
    integer_keys: bool = False
    # For an array or a number: its dotted name, and the label of its values.
    name: str = ""
    label: str = ""
    dtype: str = ""
    shape: tuple[int, ...] = ()
    # For any other leaf, such as None or a string: its text.
    text: str = ""

    @property
    def is_leaf(self) -> bool:
        return self.kind in ("array", "number", "value")

    def leaves(self) -> Iterator["ResultNode"]:
        if self.is_leaf:
            yield self
        for item in self.items.values():
            yield from item.leaves()


class _Attributes(dict[str, Any]):
    """A dict whose keys are also attributes. It stands in for a dataclass or another object whose
    class exists only in a worker."""

    def __getattribute__(self, name: str) -> Any:
        return self[name] if name in self else super().__getattribute__(name)


def rebuild_result(node: ResultNode, value_of: Callable[[ResultNode], Any]) -> Any:
    """Build the nested value that `node` describes, calling `value_of` for each leaf in order."""
    if node.is_leaf:
        return value_of(node)
    items = {key: rebuild_result(item, value_of) for key, item in node.items.items()}
    if node.kind == "named tuple":
        return namedtuple("Result", items, rename=True)(*items.values())
    if node.kind in ("list", "tuple"):
        return (list if node.kind == "list" else tuple)(items.values())
    if node.integer_keys:
        return {int(key): item for key, item in items.items()}
    return _Attributes(items) if node.kind == "object" else items


class Structure(FrozenModel):
    """The shapes and nesting of a call's output, and of the arguments and state that it changed."""

    output: ResultNode
    # The leaves of the arguments that the call changed, by name.
    arguments: dict[str, ResultNode] = {}
    # Buffers and other state after the call, by the baseline's names.
    state: dict[str, ResultNode] = {}


@dataclass(frozen=True)
class Results:
    """All that one call of a contender returned and changed: the structure, and the values."""

    structure: Structure
    # The values of the structure's arrays and numbers, and the gradients, by label.
    arrays: Observation

    def packed(self) -> dict[str, Array]:
        """Return the results as arrays alone, which is all that the engine carries. The structure
        becomes an array of JSON bytes."""
        text = self.structure.model_dump_json(exclude_defaults=True)
        return {**self.arrays, _STRUCTURE: np.frombuffer(text.encode(), np.uint8)}

    @classmethod
    def unpacked(cls, arrays: Observation) -> "Results":
        """Rebuild the results from the arrays that `packed` returned."""
        structure = Structure.model_validate_json(arrays[_STRUCTURE].tobytes())
        return cls(structure, {k: array for k, array in arrays.items() if k != _STRUCTURE})

    @property
    def gradients(self) -> dict[str, Array]:
        return {label: array for label, array in self.arrays.items() if is_gradient(label)}


def output_label(name: str) -> str:
    return f"{OUTPUT} {name}" if name else OUTPUT


def change_label(name: str) -> str:
    """Return the label of the values that a changed array holds after the call."""
    return f"{name} after the call"


def before_label(label: str) -> str:
    """Return the label of the values that a changed array held before the call."""
    return f"start of {label}"


def is_output(label: str) -> bool:
    return label == OUTPUT or (label.startswith(f"{OUTPUT} ") and not is_change(label))


def is_change(label: str) -> bool:
    return label.endswith(change_label(""))


def is_gradient(label: str) -> bool:
    return label.startswith(gradient_label(""))
