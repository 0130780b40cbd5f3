"""Decide which of a function's parameters gets each `--input` and `--tensor`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from inspect import Parameter, signature, unwrap
from typing import Any

from xbench.errors import InputError
from xbench.workloads.code.nesting import TensorPlaceholder
from xbench.workloads.code.trial import Operand


@dataclass(frozen=True)
class Binding:
    """Which top-level arguments a function gets by position, and which by keyword."""

    positional: Sequence[str]
    # This maps a parameter's name to the name of the argument that it gets.
    keywords: dict[str, str]


def nested_inputs(operands: Sequence[Operand]) -> dict[str, Any]:
    """Build the top-level arguments that dotted names such as `batch.ids` describe, with a
    TensorPlaceholder for each tensor."""
    given: dict[str, Any] = {}
    for index, operand in enumerate(operands):
        if operand.origin == "args":
            continue
        *outer, last = operand.name.split(".")
        holder = given
        for key in outer:
            holder = holder.setdefault(key, {})
        holder[last] = TensorPlaceholder(index)
    return {name: _with_lists(value) for name, value in given.items()}


def _with_lists(value: Any) -> Any:
    """Turn each nested dict whose keys are "0", "1" and so on into a list."""
    if not isinstance(value, dict):
        return value
    items = {key: _with_lists(item) for key, item in value.items()}
    is_list = items.keys() == {str(index) for index in range(len(items))}
    return [items[str(index)] for index in range(len(items))] if is_list else items


def bind_inputs(
    function: Callable[..., Any],
    operands: Sequence[Operand],
    keywords: Collection[str],
    source: str,
) -> Binding:
    """Assign the inputs to a function's parameters by name, and otherwise in order.

    `keywords` are the parameters that `--arg` has taken. Raises InputError if the inputs do not
    fit.
    """
    waiting = list(nested_inputs(operands))
    try:
        wanted = signature(function)
    except (TypeError, ValueError):  # A function written in C may have no signature.
        return Binding(waiting, {})
    parameters = wanted.parameters.values()
    count = len(waiting)
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
    plain = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    chosen = {operand.name.partition(".")[0] for operand in operands if operand.named}
    named = {parameter.name: parameter.name for parameter in plain if parameter.name in chosen}
    waiting = [name for name in waiting if name not in named]
    for parameter in plain:
        is_taken = parameter.name in named or parameter.name in keywords
        if not waiting or is_taken or parameter.kind is Parameter.KEYWORD_ONLY:
            continue
        # An input with a name of its own goes to **kwargs sooner than to an optional parameter.
        is_optional = parameter.default is not Parameter.empty
        if not (is_optional and takes_any and named and waiting[0] in chosen):
            named[parameter.name] = waiting.pop(0)
    if takes_any and chosen.issuperset(waiting):
        named |= {name: name for name in waiting}
        waiting = []
    first = []
    for parameter in plain:
        if parameter.name not in named or parameter.kind is Parameter.KEYWORD_ONLY:
            break
        first.append(named.pop(parameter.name))
    try:
        wanted.bind(*first, *waiting, **named, **dict.fromkeys(keywords))
    except TypeError as error:
        code = getattr(unwrap(getattr(function, "func", function)), "__code__", None)
        place = f"{code.co_filename}:{code.co_firstlineno}" if code else source
        noun = "tensor" if count == 1 else "tensors"
        raise InputError(
            f"{place}: it takes ({', '.join(wanted.parameters)}) but gets {count} "
            f"{noun}: {error}; give one --input, --tensor or --arg for each"
        ) from None
    return Binding([*first, *waiting], named)
