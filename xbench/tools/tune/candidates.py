"""What can be changed about a target, and how a user would make that change."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from xbench.errors import first_names
from xbench.graph.benchmark import Benchmark
from xbench.plugin.framework import Framework
from xbench.plugin.variants import Variants, key_of
from xbench.results.schema import Change
from xbench.spec.models import as_text
from xbench.spec.targets import Target, options_for, unfit_option

_LAYOUTS = ("channels_last", "channels_first")
_FIELDS = ("mode", "layout", "threads", "tf32", "dtype")
# A setting's name and value.
Setting = tuple[str, Any]


@dataclass(frozen=True)
class Space:
    """All that may be tried on one target."""

    stock: Target
    framework: Framework
    variants: Variants
    benchmarks: Collection[Benchmark]
    lower_precision: bool

    def changed(self, target: Target, *settings: Setting) -> Target:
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
        return replace(target, id=f"{self.stock.id} as {target.spec(self.framework, 0)}")

    def settings(self, target: Target) -> list[Setting]:
        """Each is one change. An option that the user gave stays as it is."""
        now = {**vars(target), **target.options}
        return [
            (name, value)
            for name, value in self._all_settings(target)
            if value != now.get(name) and self.allows(self.changed(target, (name, value)))
        ]

    def allows(self, target: Target) -> bool:
        return not unfit_option(self.framework, target)

    def _all_settings(self, target: Target) -> Iterator[Setting]:
        nodes = [node for benchmark in self.benchmarks for node in benchmark.graph.nodes]
        ops = {node.op.name for node in nodes}
        for option in options_for(self.framework, target):
            wanted = self.lower_precision or not option.lowers_precision
            wanted &= not option.varying_only or any(b.varied for b in self.benchmarks)
            if wanted and option.name not in self.stock.options and ops & set(option.ops or ops):
                yield from ((option.name, value) for value in option.values[1:])
        yield from (("mode", mode) for mode in self.framework.modes)
        if any(node.op.layout == "image" for node in nodes):
            yield from (("layout", layout) for layout in _LAYOUTS)
        if target.device.is_host:
            yield from (("threads", n) for n in sorted({1, max(target.threads // 2, 1)}))
        if self.lower_precision and {target.dtype or b.dtype for b in self.benchmarks} == {
            "float32"
        }:
            trains = any(benchmark.train for benchmark in self.benchmarks)
            yield "dtype", "mixed_bfloat16" if trains else "bfloat16"
            yield from [("tf32", True)] * (not target.device.is_host)

    def changes(self, target: Target) -> list[Change]:
        """From the stock target to this one."""
        stock, found = self.stock, list[Change]()
        before = {**vars(stock), **stock.options}
        for name, value in {**{n: getattr(target, n) for n in _FIELDS}, **target.options}.items():
            if value != before.get(name):
                found.append({"setting": written((name, value)), "text": self._advice(name, value)})
        for key, name in target.variants.items():
            if stock.variants.get(key) != name:
                text = self.variants[key.partition("@")[0]][name].help
                found.append(
                    {"setting": f"{key}={name}", "text": f"In {self._layers(key)}: {text}"}
                )
        return found

    def _advice(self, name: str, value: Any) -> str:
        advice = self.framework.advice
        helps = {option.name: option.help for option in self.framework.options}
        plain = f"Set {name} to {{value}}. {helps.get(name, '')}".strip()
        text = advice.get(written((name, value))) or advice.get(name) or plain
        return text.replace("{value}", str(as_text(value)))

    def _layers(self, key: str) -> str:
        names = [
            node.name
            for benchmark in self.benchmarks
            for node in benchmark.graph.nodes
            if key_of(benchmark.graph, node) == key
        ]
        return first_names(names)


def written(*settings: Setting) -> str:
    return ":".join(f"{name}={as_text(value)}" for name, value in settings)
