"""Nested arguments and results, and the flat function that an adapter compiles."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from inspect import Parameter, signature, unwrap
from keyword import iskeyword
from typing import Any

from xbench.errors import InputError
from xbench.workloads.code.trial import Input, Route


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor among the arguments."""

    index: int


Arguments = tuple[Sequence[Any], Mapping[str, Any]]


def is_tensor(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, type)


def leaves(tree: Any, route: Route = ()) -> Iterator[tuple[Route, Any]]:
    if is_tensor(tree):
        yield route, tree
    elif isinstance(tree, Mapping):
        for key, item in tree.items():
            yield from leaves(item, (*route, key))
    elif hasattr(tree, "_fields") or (is_dataclass(tree) and not isinstance(tree, type)):
        for name in getattr(tree, "_fields", None) or [field.name for field in fields(tree)]:
            yield from leaves(getattr(tree, name), (*route, (name,)))
    elif isinstance(tree, list | tuple):
        for index, item in enumerate(tree):
            yield from leaves(item, (*route, index))
    else:
        yield route, tree


def route_text(route: Route) -> str:
    return ".".join(str(step[0] if isinstance(step, tuple) else step) for step in route)


def mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` applied to all but plain lists, tuples and dicts."""
    if type(tree) in (list, tuple):
        return type(tree)(mapped(item, change) for item in tree)
    if type(tree) is dict:
        return {key: mapped(item, change) for key, item in tree.items()}
    return change(tree)


def arguments_for(function: Callable[..., Any], inputs: Sequence[Input], source: str) -> Arguments:
    """By name, and else in order."""
    given: dict[str, Any] = {}
    for index, one in enumerate(inputs):
        *outer, last = one.name.split(".")
        holder = given
        for key in outer:
            holder = holder.setdefault(key, {})
        holder[last] = Slot(index)
    given = {name: _with_lists(value) for name, value in given.items()}
    try:
        wanted = signature(function)
    except (TypeError, ValueError):  # it is written in C
        return list(given.values()), {}
    parameters = wanted.parameters.values()
    kinds = {parameter.kind for parameter in parameters}
    plain = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    chosen = {one.name.partition(".")[0] for one in inputs if one.named}
    named = {p.name: given.pop(p.name) for p in plain if p.name in chosen}
    for parameter in plain:
        free = parameter.name not in named and parameter.kind is not Parameter.KEYWORD_ONLY
        spare = parameter.default is not Parameter.empty and Parameter.VAR_KEYWORD in kinds
        if given and free and not (spare and named and next(iter(given)) in chosen):
            named[parameter.name] = given.pop(next(iter(given)))
    if Parameter.VAR_KEYWORD in kinds and given.keys() <= chosen:
        named, given = named | given, {}
    first = []
    for parameter in plain:
        if parameter.name not in named or parameter.kind is Parameter.KEYWORD_ONLY:
            break
        first.append(named.pop(parameter.name))
    try:
        wanted.bind(*first, *given.values(), **named)
    except TypeError as error:
        code = getattr(unwrap(getattr(function, "func", function)), "__code__", None)
        place = f"{code.co_filename}:{code.co_firstlineno}" if code else source
        raise InputError(
            f"{place}: it takes ({', '.join(wanted.parameters)}) but gets {len(inputs)} "
            f"tensor{'s' * (len(inputs) != 1)}: {error}; give one --input or --tensor for each"
        ) from None
    return [*first, *given.values()], named


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    items = {key: _with_lists(item) for key, item in value.items()}
    is_list = items.keys() == {str(index) for index in range(len(items))}
    return [items[str(index)] for index in range(len(items))] if is_list else items


def flat_function(
    call: Callable[..., Any],
    arguments: Arguments,
    places: Sequence[str],
    weights: str | None,
    outputs: Sequence[Route],
) -> Callable[..., Any]:
    """As a Program's. It is written out, so that it adds one plain call to the user's.

    `places` has the expression for each slot, and `weights` that for a pure call's weights.
    """
    scope: dict[str, Any] = {"call": call}

    def constant(value: Any) -> str:
        scope[name := f"constant_{len(scope)}"] = value
        return name

    def written(value: Any) -> str:
        if isinstance(value, Slot):
            return places[value.index]
        if type(value) is dict:
            return "{" + "".join(f"{constant(k)}: {written(v)}," for k, v in value.items()) + "}"
        if type(value) in (list, tuple):
            items = "".join(f"{written(item)}," for item in value)
            return f"[{items}]" if type(value) is list else f"({items})"
        return constant(value)

    def reached(route: Route) -> str:
        text = "output"
        for step in route:
            is_attribute = isinstance(step, tuple)
            key = constant(step[0] if isinstance(step, tuple) else step)
            text = f"getattr({text}, {key})" if is_attribute else f"{text}[{key}]"
        return text

    args, kwargs = arguments
    words = [*([weights, "state"] if weights else []), *map(written, args)]
    for name, value in kwargs.items():
        safe = re.fullmatch(r"[a-z_][a-z0-9_]*", name) and not iskeyword(name)
        words.append(f"{name}={written(value)}" if safe else f"**{written({name: value})}")
    result = reached(outputs[0]) if len(outputs) == 1 else f"({', '.join(map(reached, outputs))})"
    source = (
        "def function(variables, fixed, state):\n"
        f"    output{', state' * bool(weights)} = call({', '.join(words)})\n"
        f"    return {result if outputs else 'output'}, state\n"
    )
    exec(compile(source, "<xbench race>", "exec"), scope)
    function: Callable[..., Any] = scope["function"]
    return function
