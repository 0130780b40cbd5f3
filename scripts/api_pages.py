"""Render the pages of the Python API and the plugin API from their Google-style docstrings.

Signatures and fields are read from the source, so that they keep the names of type aliases.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import xbench
import xbench.plugin
from xbench.plugin import hooks
from xbench.tools.profiler.profile import Profile

_WIDTH = 100
_SECTION = re.compile(r"^(Args|Keyword Args|Attributes|Returns|Raises|Example):\n", re.M)
# The sections that list `name: text` items, each with its title on the page.
_LIST_TITLES = {
    "Args": "Arguments",
    "Keyword Args": "Options",
    "Attributes": "Attributes",
    "Raises": "Raises",
}


def python_api() -> str:
    """Return the page for the names that `xbench` exports."""
    groups: dict[str, list[Any]] = {
        "Measuring": [xbench.run, xbench.race],
        "Results": [xbench.Result, xbench.load_result],
        "Finding causes": [xbench.explain, xbench.tune, xbench.profile, Profile],
        "Suites": [xbench.Layer, xbench.Network, xbench.Suite, xbench.load_suite],
        "Checking an adapter": [xbench.check_adapter],
        "Errors": [xbench.InputError],
    }
    see_also = (
        "[Running](running.md), [races](racing.md), [explaining and tuning](tuning.md) and "
        "[profiling](profiling.md) say more about the options, and [result files](results.md) "
        "about the keys of a row."
    )
    return _page("Python API", xbench, see_also, groups)


def plugin_api() -> str:
    """Return the page for the hooks, and for the names that `xbench.plugin` exports."""
    names = {
        "Frameworks": "Framework Gap Option Variant Retuning",
        "Adapters": "Adapter Settings Program Optimizer Quantized KernelRun DeviceState "
        "kernels_in Unsupported",
        "Ops": "Op Loss Weight ShapeError",
        "Report formats": "ReportFormat",
        "Racing models": "Model ModelWeight Use Bound Watcher Script Arrays HostArray",
        "Run-times": "Runtime Converter Conversion ModelFile",
        "Explaining source lines": "LineProfiler Activity Origin Frame ClockMarks",
        "Profiling": "Probe Recorder reported_as",
        "Importing": "Export ExportedTensor SourceGradients output_gradient",
    }
    groups = {"Hooks": [hook for name, hook in vars(hooks).items() if name.startswith("xbench_")]}
    for title, listed in names.items():
        groups[title] = [getattr(xbench.plugin, name) for name in listed.split()]
    see_also = "[Plugins](plugins.md) and [adapters](adapters.md) say how the parts fit together."
    return _page("Plugin API", xbench.plugin, see_also, groups)


def _page(
    title: str, package: ModuleType, see_also: str, groups: Mapping[str, Sequence[Any]]
) -> str:
    """Return a page with the package's docstring, a list of contents, and a section per group."""
    origin = f"`make docs` writes this page from the docstrings of `{package.__name__}`."
    contents = ["| section | names |", "| --- | --- |"]
    sections = []
    for group, items in groups.items():
        contents.append(f"| {group} | {', '.join(f'`{item.__name__}`' for item in items)} |")
        sections.append(f"## {group}")
        for item in items:
            sections += _entry(item)
    introduction = [f"{origin} {see_also}", *_docstring(inspect.getdoc(package) or "")]
    return "\n\n".join([f"# {title}", *introduction, "\n".join(contents), *sections]) + "\n"


def _entry(item: Any) -> Iterator[str]:
    """Yield the Markdown blocks for a function, or for a class and its public methods."""
    node = _definition(item)
    yield f"### `{node.name}`"
    if isinstance(node, ast.FunctionDef):
        yield from _function(node)
        return
    members = _members(item)
    yield _fenced("py", _class_outline(item, members))
    yield from _docstring(ast.get_docstring(node) or "")
    for name, member in members.items():
        if isinstance(member, ast.FunctionDef):
            yield f"#### `{node.name}.{name}`"
            yield from _function(member)


def _definition(item: Any) -> ast.FunctionDef | ast.ClassDef:
    (node,) = ast.parse(inspect.getsource(item)).body
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    return node


def _is_hidden_base(cls: type) -> bool:
    """Return whether a class is xbench's own and not exported, so that it has no entry."""
    exported = (*xbench.__all__, *xbench.plugin.__all__)
    return cls.__module__.startswith("xbench.") and cls.__name__ not in exported


def _members(cls: type) -> dict[str, ast.stmt]:
    """Return a class's public fields and methods by name, with those of its hidden bases.

    `__init__` counts as public if it has a docstring.
    """
    members: dict[str, ast.stmt] = {}
    for owner in (*filter(_is_hidden_base, reversed(cls.__mro__[1:])), cls):
        for node in _definition(owner).body:
            match node:
                case ast.FunctionDef(name="__init__") if ast.get_docstring(node):
                    members["__init__"] = node
                case (
                    ast.FunctionDef(name=name)
                    | ast.AnnAssign(target=ast.Name(id=name))
                    | ast.Assign(targets=[ast.Name(id=name)])
                ) if not name.startswith("_") and name != "model_config":
                    members[name] = node
    return members


def _class_outline(cls: type, members: Mapping[str, ast.stmt]) -> str:
    """Return a class's source without its methods, its docstring or its validators."""
    node = _definition(cls)
    assert isinstance(node, ast.ClassDef)
    hidden = {base.__name__ for base in cls.__bases__ if _is_hidden_base(base)}
    bases = ", ".join(name for name in map(ast.unparse, node.bases) if name not in hidden)
    header = f"class {node.name}({bases}):" if bases else f"class {node.name}:"
    fields = [
        "    " + re.sub(r"Annotated\[(.*), \w+(\(.*\))?\]", r"\1", _source(member))
        for member in members.values()
        if not isinstance(member, ast.FunctionDef)
    ]
    body = [header, *fields] if fields else [f"{header} ..."]
    return "\n".join([*(f"@{_source(one)}" for one in node.decorator_list), *body])


def _function(node: ast.FunctionDef) -> Iterator[str]:
    """Yield a function's signature and its docstring, as Markdown blocks."""
    docstring = ast.get_docstring(node)
    if not docstring:
        raise ValueError(f"{node.name} is public, but has no docstring")
    decorators = [f"@{_source(one)}" for one in node.decorator_list]
    shown = [decorator for decorator in decorators if not decorator.startswith("@_")]
    yield _fenced("py", "\n".join([*shown, _signature(node)]))
    yield from _docstring(docstring)


def _signature(node: ast.FunctionDef) -> str:
    """Return a function's `def` line, with a line for each parameter if it is too long."""
    parameters: list[str] = []
    for piece in _source(node.args).split(", "):
        # A comma inside brackets belongs to a type, and starts no new parameter.
        if parameters and parameters[-1].count("[") > parameters[-1].count("]"):
            parameters[-1] += f", {piece}"
        else:
            parameters.append(piece)
    parameters = [parameter.replace("=", " = ", 1) for parameter in parameters]
    returns = _source(node.returns).strip('"') if node.returns else "None"
    line = f"def {node.name}({', '.join(parameters)}) -> {returns}: ..."
    if len(line) <= _WIDTH:
        return line
    listed = "".join(f"    {parameter},\n" for parameter in parameters)
    return f"def {node.name}(\n{listed}) -> {returns}: ..."


def _source(node: ast.AST) -> str:
    return ast.unparse(node).replace("'", '"')


def _docstring(docstring: str) -> Iterator[str]:
    """Yield the paragraphs and sections of a Google-style docstring, as Markdown blocks."""
    description, *sections = _SECTION.split(docstring)
    yield from map(_unwrapped, description.strip().split("\n\n"))
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title == "Example":
            yield _fenced("pycon", body)
        elif title == "Returns":
            yield f"**Returns:** {_unwrapped(body)}"
        else:
            yield f"**{_LIST_TITLES[title]}:**"
            items = (item.partition(": ") for item in re.split(r"\n(?=\S)", body))
            yield "\n".join(f"- `{name}`: {_unwrapped(text)}" for name, _, text in items)


def _unwrapped(text: str) -> str:
    return " ".join(text.split())


def _fenced(language: str, code: str) -> str:
    return f"```{language}\n{code}\n```"
