"""Read and validate the options of a race."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from xbench.engine.options import Options, Texts
from xbench.errors import InputError, brief
from xbench.ops.attributes import Count
from xbench.plugin.discovery import Plugins
from xbench.spec.percentages import share
from xbench.workloads.code.arguments.shapes import Shapes, shapes_from
from xbench.workloads.code.arguments.sweep import read_keywords, read_sweep, sweep_texts

_ONLY_FOR_SUITES = ("only", "whole")
_MAX_CALLERS = 256


def listed(texts: list[str]) -> list[str]:
    """Split comma-separated texts into one flat list of items."""
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def _counts(value: Any) -> Any:
    """Parse --concurrency into a list of integers, leaving other items for validation to refuse."""
    items = value if isinstance(value, list | tuple | range) else [value]
    return [int(text) if text.isdecimal() else text for text in listed(list(map(str, items)))]


class RaceOptions(Options):
    """The options of a race, in the form that a result stores. A Python object is stored only by
    its name, as in `<make>`."""

    input: Texts = []
    tensor: Texts = []
    args: str | None = None
    arg: Texts = []
    sweep: Texts = []
    match: Texts = []
    in_place: Texts = []
    tolerance: Annotated[float, Field(gt=0, lt=1), BeforeValidator(share)] | None = None
    outputs: Texts = []
    compare_by: str | None = None
    against: Annotated[str, Field(min_length=1)] | None = None
    layers: bool = False
    unchecked: bool = False
    concurrency: Annotated[
        list[Annotated[Count, Field(le=_MAX_CALLERS)]], BeforeValidator(_counts)
    ] = []

    @property
    def names(self) -> dict[str, str]:
        """The pairs of --match, from a contender's name for a weight or module to the
        baseline's."""
        pairs = [text.partition("=") for text in listed(self.match)]
        for own, _, theirs in pairs:
            if not (own.strip() and theirs.strip()):
                raise InputError(f"--match {own}: write NAME=BASELINE_NAME, as in dense_1=fc2")
        return {
            own.strip().replace("/", "."): theirs.strip().replace("/", ".")
            for own, _, theirs in pairs
        }


@dataclass(frozen=True)
class GivenValues:
    """The real values of those options of a race that may hold Python objects, such as arrays and
    functions, which a result cannot store."""

    inputs: Shapes = field(default_factory=Shapes)
    tensors: Shapes = field(default_factory=Shapes)
    # A sequence of arguments, or a function or SOURCE that returns them.
    args: Any = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    sweep: Mapping[str, Any] = field(default_factory=dict)
    # This is a function, or a SOURCE that names one.
    compare_by: Any = None
    # If there are objects, the stored options are not enough to repeat the race.
    has_objects: bool = False


def read_options(keywords: Mapping[str, Any]) -> tuple[RaceOptions, GivenValues]:
    """Read a race's options from the command's flags or the keywords of `xbench.race`. Return their
    storable form, and their real values."""
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if "framework" in keywords:
        keywords["frameworks"] = keywords.pop("framework")
    plugins = Plugins(RaceOptions.read({"plugin": keywords.get("plugin")}).plugin)
    inputs = shapes_from(keywords.get("input"), True, plugins)
    tensors = shapes_from(keywords.get("tensor"), False, plugins)
    args, compare_by, sweep = (keywords.get(name) for name in ("args", "compare_by", "sweep"))
    kwargs = keywords.pop("kwargs", {})
    if not (isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)):
        raise InputError(
            f"kwargs: {brief(kwargs)} is no dict of names; give one, as in {{'dim': -1}}"
        )
    if not (args is None or isinstance(args, str | tuple | list) or _is_function(args)):
        raise InputError(
            f"args: a {type(args).__name__} is not a tuple of arguments; write args=(x,), or give "
            "keyword arguments as kwargs"
        )
    texts = {"input": inputs.texts, "tensor": tensors.texts}
    for name in ("match", "arg"):
        if isinstance(keywords.get(name), Mapping):
            shown = str if name == "match" else repr
            texts[name] = [f"{key}={shown(value)}" for key, value in keywords[name].items()]
    if isinstance(sweep, Mapping):
        texts["sweep"] = sweep_texts(sweep)
    options = RaceOptions.read(
        {**keywords, **texts, "args": _name(args), "compare_by": _name(compare_by)}
    )
    _require_consistent(options)
    typed = read_keywords(options.arg)
    if repeated := kwargs.keys() & typed.keys():
        raise InputError(f"the argument {next(iter(repeated))} is given twice; drop one")
    objects = [
        value for value in (args, compare_by) if not (value is None or isinstance(value, str))
    ]
    return options, GivenValues(
        inputs,
        tensors,
        args,
        {**kwargs, **typed},
        sweep if isinstance(sweep, Mapping) else read_sweep(options.sweep),
        compare_by,
        bool(objects or kwargs or inputs.arrays or tensors.arrays),
    )


def _is_function(value: Any) -> bool:
    return callable(value) and not hasattr(value, "shape")


def _name(value: Any) -> str | None:
    """Return the storable form of an option that may be an object: its text, or `<name>`."""
    if value is None or isinstance(value, str):
        return value
    return f"<{str(getattr(value, '__name__', type(value).__name__)).strip('<>')}>"


def _require_consistent(options: RaceOptions) -> None:
    options.names  # noqa: B018  (Reading the property refuses a malformed --match.)
    for name in _ONLY_FOR_SUITES:
        if getattr(options, name):
            raise InputError(f"--{name} is for suites; drop it from a race")
    for name in ("input", "tensor", "data"):
        if options.args and getattr(options, name):
            raise InputError(f"--args gives all the arrays, so --{name} cannot; drop one")
    if len(set(options.concurrency)) < len(options.concurrency):
        raise InputError("--concurrency repeats a number; list each once")
    for name in ("layers", "layer", "cold_cache", "host_profile"):
        if options.concurrency and getattr(options, name):
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} is for one caller, so --concurrency cannot; drop one")
    if options.concurrency and any(text.startswith("concurrency=") for text in options.sweep):
        raise InputError("--sweep concurrency clashes with --concurrency; rename that argument")
    if options.tolerance and options.compare_by:
        raise InputError("--compare-by decides what agrees, so --tolerance cannot; drop one")
    for name in ("tolerance", "compare_by", "outputs"):
        if options.unchecked and getattr(options, name):
            flag = name.replace("_", "-")
            raise InputError(f"--unchecked compares nothing, so --{flag} has no use; drop one")
