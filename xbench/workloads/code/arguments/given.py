"""Split a call's arguments into their arrays, which any framework can take, and a pickle of the
rest."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from xbench.engine.workers.arrays import save_array
from xbench.errors import InputError, one_line
from xbench.ops.base import Array
from xbench.plugin.arrays import HostArray
from xbench.plugin.discovery import Plugins
from xbench.workloads.code.dtypes import real_dtype
from xbench.workloads.code.nesting import is_array, is_number, leaves
from xbench.workloads.code.pickling import pickled
from xbench.workloads.code.trial import Operand, SavedArguments, Template

_KEPT_FIELDS = ("framework", "layout", "strides", "requires_grad", "details")


def host_array(value: Any, plugins: Plugins) -> HostArray | None:
    """Return a host copy of an array of numbers that some plugin recognizes, or None for any other
    value."""
    answers = plugins.ask("xbench_array", value=value) if is_array(value) else ()
    return next((array for _, array in answers if isinstance(array, HostArray)), None)


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call, as the main process holds them: the arrays, and pickles of the
    structure around them."""

    operands: list[Operand] = field(default_factory=list)
    # The user's values, by the index of their operand.
    arrays: dict[int, HostArray] = field(default_factory=dict)
    # Each pickle of (args, kwargs), with the index of its first operand.
    templates: list[tuple[bytes, int]] = field(default_factory=list)
    positional: list[str] = field(default_factory=list)
    keywords: list[str] = field(default_factory=list)
    # The repr of each number, string and None among the arguments, by name.
    constants: dict[str, str] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    # Where --data holds more than a batch: its samples, by the index of their operand. A run-time's
    # quantizer is calibrated and tested on them.
    samples: dict[int, Array] = field(default_factory=dict)
    # The batch, if no operand has it as its first axis.
    batch: int | None = None

    def joined(self, other: "Arguments") -> "Arguments":
        """Return these arguments with the keyword arguments of `other` added."""
        count = len(self.operands)
        if twice := [name for name in other.keywords if name in self.keywords]:
            raise InputError(f"the argument {twice[0]} is given twice; drop one")
        return Arguments(
            [*self.operands, *other.operands],
            self.arrays | {count + index: array for index, array in other.arrays.items()},
            [*self.templates, *((data, count + first) for data, first in other.templates)],
            self.positional,
            [*self.keywords, *other.keywords],
            self.constants | other.constants,
            [*self.folders, *other.folders],
            self.samples,
            self.batch,
        )

    def with_parameter_names(self, parameters: Sequence[str]) -> "Arguments":
        """Return the arguments with the positional ones renamed after the baseline's parameters."""
        pairs = zip(self.positional, parameters, strict=False)
        names = {position: name for position, name in pairs if name not in self.keywords}

        def renamed(name: str) -> str:
            first, dot, rest = name.partition(".")
            return names.get(first, first) + dot + rest

        operands = [one.model_copy(update={"name": renamed(one.name)}) for one in self.operands]
        return replace(self, operands=operands, positional=list(map(renamed, self.positional)))

    @property
    def names(self) -> list[str]:
        """The names of the top-level arguments, in order."""
        inputs = (one.name.partition(".")[0] for one in self.operands if one.origin != "args")
        return list(dict.fromkeys([*self.positional, *inputs, *self.keywords]))

    @property
    def framework(self) -> str | None:
        """The framework of the arrays in `args`. NumPy comes last, since its arrays are often mixed
        with those of another framework."""
        found = [one.fields["framework"] for one in self.operands if one.origin == "args"]
        return next(iter(sorted(filter(None, found), key=lambda name: name == "numpy")), None)

    @property
    def dtype(self) -> str | None:
        """The real dtype of the largest floating-point array, or None if no array has such a
        dtype."""
        floats = [one for one in self.operands if real_dtype(one.dtype)]
        return real_dtype(max(floats, key=lambda one: prod(one.shape)).dtype) if floats else None

    @property
    def digest(self) -> str:
        """A hash of the user's arrays and constants, which changes when their values do."""
        found = hashlib.sha256(repr(self.constants).encode())
        for array in self.arrays.values():
            found.update(f"{array.shape} {array.dtype}".encode())
            found.update(array.values.tobytes())
            found.update(b"" if array.indices is None else array.indices.tobytes())
        for samples in self.samples.values():
            found.update(samples.tobytes())
        return found.hexdigest()[:16]

    def saved(self, scratch: Path) -> SavedArguments:
        """Write the arrays and pickles under `scratch`, and return a description for workers."""
        folder = Path(mkdtemp(dir=scratch))
        operands = list(self.operands)
        for index, array in self.arrays.items():
            files = {"file": str(folder / f"{index}.npy")}
            save_array(files["file"], array.values)
            if array.indices is not None:
                files["indices_file"] = str(folder / f"{index}-indices.npy")
                save_array(files["indices_file"], array.indices)
            if index in self.samples:
                files["samples_file"] = str(folder / f"{index}-samples.npy")
                save_array(files["samples_file"], self.samples[index])
                operands[index] = operands[index].model_copy(
                    update={"samples": len(self.samples[index])}
                )
            operands[index] = operands[index].model_copy(update=files)
        templates = []
        for number, (data, first) in enumerate(self.templates):
            templates.append(Template(file=str(folder / f"{number}.pickle"), first=first))
            Path(templates[-1].file).write_bytes(data)
        return SavedArguments(
            operands=operands, templates=templates, positional=self.positional, folders=self.folders
        )


def split_arguments(
    args: Sequence[Any], kwargs: Mapping[str, Any], plugins: Plugins, folders: Sequence[str] = ()
) -> Arguments:
    """Split `args` and `kwargs` into their arrays, however deeply nested, and a pickle of the rest.
    Raises InputError for an argument that cannot be pickled."""
    positional = [str(position) for position in range(len(args))]
    given = dict(zip(positional, args, strict=True)) | dict(kwargs)
    found = Arguments(positional=positional, keywords=list(kwargs), folders=list(folders))
    numbers: dict[int, int] = {}
    for name, leaf in leaves(given):
        if is_number(leaf) or isinstance(leaf, str | None):
            found.constants[name] = repr(leaf)
        array = None if id(leaf) in numbers else host_array(leaf, plugins)
        if array and not array.details.get("native"):
            numbers[id(leaf)] = len(found.operands)
            found.arrays[len(found.operands)] = array
            # The first array is taken for the input, which has a batch and a layout.
            found.operands.append(_operand(name, array, bool(args) and not found.operands))
    try:
        found.templates.append((pickled((tuple(args), dict(kwargs)), numbers), 0))
    except Exception:
        for name, value in given.items():
            _require_pickle(name, value, numbers)
        raise
    return found


def _operand(name: str, array: HostArray, is_first: bool) -> Operand:
    return Operand(
        name=name,
        shape=array.shape,
        dtype=array.dtype,
        origin="args",
        batched=is_first and bool(array.shape) and array.layout == "dense",
        fields={key: getattr(array, key) for key in _KEPT_FIELDS},
    )


def _require_pickle(name: str, value: Any, numbers: Mapping[int, int]) -> None:
    """Raise an InputError that names the argument if its value cannot be pickled."""
    try:
        pickled(value, numbers)
    except Exception as error:
        option = f"args[{name}]" if name.isdigit() else name
        raise InputError(
            f"the argument {option} ({type(value).__name__}) cannot be sent to a worker "
            f"({one_line(error)}); make it inside the contender, or give a value that pickles"
        ) from None
