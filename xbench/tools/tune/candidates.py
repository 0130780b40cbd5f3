"""List the settings that tuning may change on a target, and tell a user how to change them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from xbench.errors import first_names
from xbench.graph.benchmark import Benchmark
from xbench.plugin.framework import QUANTIZE, Framework
from xbench.plugin.variants import Variants, key_of
from xbench.results.schema import Change
from xbench.spec.models import as_text
from xbench.spec.targets import Target, options_for, unfit_option

_LAYOUTS = ("channels_last", "channels_first")
_FIELDS = ("mode", "layout", "threads", "tf32", "dtype")
# A setting's name and value.
Setting = tuple[str, Any]


@dataclass(frozen=True, kw_only=True)
class CodeTraits:
    """Holds the properties of the tuned code that decide which settings can matter to it."""

    has_images: bool
    dtypes: Collection[str]
    trains: bool
    # The ops that the code uses, or None if they are not known.
    ops: Collection[str] | None = None
    varies: bool = False
    # This is false for code that its author has already compiled.
    has_modes: bool = True


@dataclass(frozen=True)
class SearchSpace:
    """Lists the settings and kernel variants that tuning may try on one target."""

    # The target as the user gave it.
    original: Target
    framework: Framework
    traits: CodeTraits
    lower_precision: bool
    # Only a suite has variants and benchmarks.
    variants: Variants = field(default_factory=dict)
    benchmarks: Collection[Benchmark] = ()

    def changed(self, target: Target, *settings: Setting) -> Target:
        """Return a copy of the target with the settings applied, under an id that names them."""
        for name, value in settings:
            if name in _FIELDS:
                target = replace(target, **{name: value})
            else:
                target = replace(target, options={**target.options, name: value})
        return self._named(target)

    def with_variants(self, target: Target, variants: dict[str, str]) -> Target:
        return self._named(replace(target, variants=variants))

    def _named(self, target: Target) -> Target:
        # Two targets of one run may lead to equal candidates.
        return replace(target, id=f"{self.original.id} as {target.spec(self.framework, 0)}")

    def settings(self, target: Target) -> list[Setting]:
        """Return each single setting that could be changed on the target. An option that the user
        gave stays as it is."""
        now = {**vars(target), **target.options}
        return [
            (name, value)
            for name, value in self._all_settings(target)
            if value != now.get(name) and self.allows(self.changed(target, (name, value)))
        ]

    def allows(self, target: Target) -> bool:
        return not unfit_option(self.framework, target)

    def _all_settings(self, target: Target) -> Iterator[Setting]:
        traits = self.traits
        for option in options_for(self.framework, target):
            wanted = self.lower_precision or not option.lowers_precision
            wanted &= traits.varies or not option.varying_only
            wanted &= (
                traits.ops is None or not option.ops or not set(option.ops).isdisjoint(traits.ops)
            )
            if wanted and option is not QUANTIZE and option.name not in self.original.options:
                yield from ((option.name, value) for value in option.values[1:])
        if traits.has_modes:
            yield from (("mode", mode) for mode in self.framework.modes)
        if traits.has_images:
            yield from (("layout", layout) for layout in _LAYOUTS)
        if target.device.is_host:
            yield from (("threads", n) for n in sorted({1, max(target.threads // 2, 1)}))
        dtypes = {target.dtype or dtype for dtype in traits.dtypes}
        if self.lower_precision and dtypes == {"float32"}:
            yield "dtype", "mixed_bfloat16" if traits.trains else "bfloat16"
            if not target.device.is_host:
                yield "tf32", True

    def changed_settings(self, target: Target) -> dict[str, str]:
        """Return the settings in which a target differs from the untuned one, with values written
        as in `--framework`."""
        before = {**vars(self.original), **self.original.options}
        now = {**{name: getattr(target, name) for name in _FIELDS}, **target.options}
        return {name: str(as_text(v)) for name, v in now.items() if v != before.get(name)}

    def changes(self, target: Target) -> list[Change]:
        """Return the settings and variants in which a target differs from the untuned one, each
        with advice on making that change in one's own code."""
        original = self.original
        found: list[Change] = [
            {"setting": setting_text(setting), "text": self._advice(*setting)}
            for setting in self.changed_settings(target).items()
        ]
        for key, name in target.variants.items():
            if original.variants.get(key) != name:
                text = self.variants[key.partition("@")[0]][name].help
                found.append(
                    {"setting": f"{key}={name}", "text": f"In {self._layers(key)}: {text}"}
                )
        return found

    def _advice(self, name: str, value: Any) -> str:
        advice = self.framework.advice
        helps = {option.name: option.help for option in self.framework.options}
        plain = f"Set {name} to {{value}}. {helps.get(name, '')}".strip()
        text = advice.get(setting_text((name, value))) or advice.get(name) or plain
        return text.replace("{value}", str(as_text(value)))

    def _layers(self, key: str) -> str:
        names = [
            node.name
            for benchmark in self.benchmarks
            for node in benchmark.graph.nodes
            if key_of(benchmark.graph, node) == key
        ]
        return first_names(names)


def setting_text(*settings: Setting) -> str:
    """Return settings as they are written in `--framework`, such as `mode=compile:threads=1`."""
    return ":".join(f"{name}={as_text(value)}" for name, value in settings)
