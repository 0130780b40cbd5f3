"""Name every layer and expand every block, into a tree whose size is known before it is built."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from xbench.errors import brief, unknown
from xbench.ops.attributes import Count
from xbench.ops.base import Op
from xbench.spec import limits
from xbench.spec.arguments import substituted
from xbench.spec.models import Block, Name, Spec
from xbench.spec.place import Place

RESERVED_NAMES = ("input", "loss")
_NAMES_IN_OTHER_FRAMEWORKS = {
    "linear": "dense",
    "fc": "dense",
    "crossentropy": "softmax_cross_entropy",
}


class Wiring(Spec):
    """The keys that any entry of `layers` may have."""

    name: Name | None = None
    inputs: Annotated[
        list[Name] | None, BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])
    ] = None
    repeat: Count | None = None
    when: bool = True
    share: Name | None = None


WIRING_KEYS = tuple(Wiring.model_fields)


@dataclass(frozen=True)
class LayerEntry:
    """One item of a `layers` list: a layer, which has an op, or a group, which has children."""

    name: str
    wiring: Wiring
    place: Place
    op: type[Op] | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    children: Sequence["LayerEntry"] = ()
    layers: int = 1
    depth: int = 1


@lru_cache(maxsize=1024)
def _normalized_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def find_op(name: Any, ops: Mapping[str, type[Op]], place: Place) -> type[Op]:
    """Look up an op by name, ignoring case and separators, so that MaxPool2d is max_pool2d."""
    if not isinstance(name, str):
        raise place.error(unknown("op", name, ops))
    if name in ops:
        return ops[name]
    for known, op in ops.items():
        if _normalized_name(known) == _normalized_name(name):
            return op
    if _normalized_name(name) in _NAMES_IN_OTHER_FRAMEWORKS:
        ours = _NAMES_IN_OTHER_FRAMEWORKS[_normalized_name(name)]
        raise place.error(f"unknown op {name!r}; did you mean {ours!r}?")
    raise place.error(unknown("op", name, ops))


class Expander:
    """Turns a network's `layers` into a tree of named entries, with blocks expanded."""

    def __init__(
        self,
        ops: Mapping[str, type[Op]],
        blocks: Mapping[str, Block],
        root: Place,
        swept: Mapping[str, Mapping[str, Any]],
    ) -> None:
        """Prepare to expand one network. `swept` holds swept values by layer path and attribute."""
        self._ops = ops
        self._blocks = blocks
        self._root = root
        self._swept = swept
        self._open_blocks: list[str] = []
        self._visited = 0
        # Expansions are cached by block and arguments, so nested blocks are counted cheaply.
        self._expanded_blocks: dict[tuple[str, str], list[LayerEntry]] = {}
        self.paths: set[str] = set()

    def expand(
        self,
        layers: Any,
        place: Place,
        path: tuple[str, ...] = (),
        arguments: Mapping[str, Any] | None = None,
    ) -> list[LayerEntry]:
        """Return the entries of one `layers` list. `arguments` are those of the enclosing block."""
        if not isinstance(layers, list | tuple) or not layers:
            raise place.error("layers should be a list of one layer or more")
        _check_nesting(len(path), place)
        entries: dict[str, LayerEntry] = {}
        unnamed: Counter[str] = Counter()
        written = {item.get("name") for item in layers if _has_name(item)}
        total = 0
        for index, item in enumerate(layers):
            entry = self._entry(item, place.at(index), path, arguments, unnamed, written)
            if entry is None:
                continue
            if entry.name in entries or entry.name in RESERVED_NAMES:
                fault = "repeated" if entry.name in entries else "reserved"
                raise entry.place.at("name").error(
                    f"the name {entry.name!r} is {fault}; choose another"
                )
            entries[entry.name] = entry
            total += entry.layers
            if max(total, self._visited // 2) > limits.BENCHMARK_LAYERS:
                raise entry.place.error(
                    f"more than the limit of {limits.BENCHMARK_LAYERS:,} layers; repeat less"
                )
        if not entries:
            raise place.error("`when` leaves no layer here; put it on the group itself")
        return list(entries.values())

    def _entry(
        self,
        item: Any,
        place: Place,
        path: tuple[str, ...],
        arguments: Mapping[str, Any] | None,
        unnamed: Counter[str],
        written: set[Any],
    ) -> LayerEntry | None:
        """Return the entry for one item of `layers`, or None if its `when` is false."""
        self._visited += 1
        keys = self._keys(item, place, path, arguments)
        if _has_name(keys):
            place = self._about(place, (*path, keys["name"]))
        op = find_op(keys["op"], self._ops, place.at("op")) if "op" in keys else None
        wiring = _wiring(keys, place)
        name = wiring.name
        while name is None or (wiring.name is None and name in written):
            stem = op.name if op else str(keys.get("block", "group"))
            unnamed[stem] += 1
            name = f"{stem}_{unnamed[stem]}"
        path = (*path, name)
        if wiring.name is None:
            place = self._about(place, path)
        full_name = "/".join(path)
        self.paths.add(full_name)
        if full_name in self._swept:
            keys |= self._swept[full_name]
            wiring = _wiring(keys, place)
        if not wiring.when:
            return None
        own = {key: value for key, value in keys.items() if key not in WIRING_KEYS}
        times = wiring.repeat or 1
        if op:
            del own["op"]
            return LayerEntry(name, wiring, place, op, own, layers=times)
        if wiring.share:
            raise place.at("share").error("only a layer can share weights; put `share` on each")
        children = self._children(own, place, path, arguments)
        layers = times * sum(child.layers for child in children)
        depth = 1 + max(child.depth for child in children)
        _check_nesting(depth, place)
        return LayerEntry(name, wiring, place, children=children, layers=layers, depth=depth)

    def _about(self, place: Place, path: tuple[str, ...]) -> Place:
        return place.about(f"{self._root.subject}, layer {'/'.join(path)!r}")

    def _keys(
        self, item: Any, place: Place, path: tuple[str, ...], arguments: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        """Return an item of `layers` as a dict, with the block's $arguments substituted."""
        if isinstance(item, str):
            item = {"block" if item in self._blocks else "op": item}
        elif isinstance(item, BaseModel):
            item = item.model_dump(exclude_unset=True)
        if not isinstance(item, dict):
            raise place.error(f"{brief(item)} is not a layer; write an op's name, or {{op: ...}}")
        if not item.keys() & {"op", "layers", "block"}:
            other_keys = [key for key in item if key not in WIRING_KEYS]
            if other_keys and other_keys[0] in self._ops:
                raise place.error(f"write this layer as {{op: {other_keys[0]}, ...}}")
            hint = (
                f"; {unknown('key', other_keys[0], ['op', 'layers', 'block'])}"
                if other_keys
                else ""
            )
            raise place.error(f"an entry needs `op`, `layers` or `block`{hint}")
        keys = dict(item)
        if arguments is not None:
            for key in [key for key in keys if key not in ("name", "layers", "inputs", "share")]:
                try:
                    keys[key] = substituted(keys[key], arguments)
                except ValueError as error:
                    raise place.at(key).error(str(error)) from None
        return keys

    def _children(
        self,
        keys: dict[str, Any],
        place: Place,
        path: tuple[str, ...],
        arguments: Mapping[str, Any] | None,
    ) -> list[LayerEntry]:
        """Return the entries inside a group, or inside one use of a block."""
        if "block" not in keys:
            _refuse_unknown_keys(keys, ["layers"], place, "key")
            return self.expand(keys["layers"], place.at("layers"), path, arguments)
        name = str(keys.pop("block"))
        if name not in self._blocks:
            raise place.at("block").error(unknown("block", name, self._blocks))
        if name in self._open_blocks:
            cycle = " -> ".join([*self._open_blocks, name])
            raise place.at("block").error(f"blocks form a cycle ({cycle}); use repeat instead")
        block = self._blocks[name]
        _refuse_unknown_keys(keys, list(block.args), place, "argument")
        given = {**block.args, **keys}
        if missing := [key for key, value in given.items() if value is None]:
            key = missing[0]
            raise place.error(f"block {name!r} needs the argument {key}; add `{key}: ...`")
        swept_inside = any(layer.startswith("/".join(path) + "/") for layer in self._swept)
        use = (name, "/".join(path) if swept_inside else repr(given))
        if use in self._expanded_blocks:
            return self._expanded_blocks[use]
        inside = Place(place.file, place.document, ("blocks", name, "layers"), place.subject)
        self._open_blocks.append(name)
        self._expanded_blocks[use] = self.expand(block.layers, inside, path, given)
        self._open_blocks.pop()
        return self._expanded_blocks[use]


def _check_nesting(depth: int, place: Place) -> None:
    if depth > limits.NESTING:
        raise place.error(f"nested deeper than the limit of {limits.NESTING}; flatten it")


def _has_name(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("name"), str)


def _wiring(keys: Mapping[str, Any], place: Place) -> Wiring:
    return place.validate(Wiring, {key: keys[key] for key in WIRING_KEYS if key in keys})


def _refuse_unknown_keys(
    keys: Mapping[str, Any], allowed: list[str], place: Place, kind: str
) -> None:
    for key in keys:
        if key not in allowed:
            raise place.at(key).error(unknown(kind, key, [*allowed, *WIRING_KEYS]))
