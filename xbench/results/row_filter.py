"""Choose the rows of saved results as `xbench run` chooses what to measure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from xbench.errors import InputError, unknown
from xbench.ops.attributes import folded
from xbench.results.schema import Document, Row
from xbench.spec.selection import layer_names, select

# Pairs of a benchmark or a layer, and all the names that select it.
_Named = Iterator[tuple[object, list[str]]]


@dataclass(frozen=True)
class RowFilter:
    """The values of `--only`, `--layer` and `--phase`, which select rows of saved results."""

    only: Sequence[str] = ()
    layers: Sequence[str] = ()
    phases: Sequence[str] = ()

    def on(self, documents: Sequence[Document]) -> Callable[[Row], bool]:
        """Return a predicate that says whether a row is selected.

        Each name must occur in one of the documents, so that a typo cannot empty a gate.
        """
        benchmarks = _chosen(self.only, documents, _benchmarks, "benchmark")
        layers = _chosen(self.layers, documents, _layers, "layer")
        phases = [folded(phase) for listed in self.phases for phase in listed.split(",")]
        present = dict.fromkeys(row["phase"] for one in documents for row in one["rows"])
        for phase in phases:
            if phase not in present:
                raise InputError(unknown("phase", phase, present))
        return lambda row: (
            (not self.only or row["benchmark"] in benchmarks)
            and (not self.layers or (row["benchmark"], row["layer"]) in layers)
            and (not phases or row["phase"] in phases)
        )


def _chosen(
    patterns: Sequence[str],
    documents: Sequence[Document],
    named: Callable[[Document], _Named],
    kind: str,
) -> set[object]:
    """Return the benchmarks or layers of the documents that match any of the patterns."""
    items = [item for document in documents for item in named(document)] if patterns else []
    return {items[index][0] for index in select(patterns, [names for _, names in items], kind)}


def _benchmarks(document: Document) -> _Named:
    """Yield each benchmark with the names that select it: its own, its family's and its number."""
    numbers: dict[str, int] = {}
    for record in document["suite"]["benchmarks"]:
        number = numbers.setdefault(record["family"], len(numbers) + 1)
        yield record["name"], [record["name"], record["family"], str(number)]


def _layers(document: Document) -> _Named:
    """Yield each measured (benchmark, layer) pair with the names that select it."""
    measured = dict.fromkeys((row["benchmark"], row["layer"]) for row in document["rows"])
    known: dict[tuple[str, str | None], list[str]] = {}
    for record in document["suite"]["benchmarks"]:
        family = [] if record["is_network"] else [record["family"]]
        for number, node in enumerate(record["graph"]["nodes"], 1):
            names = layer_names(node["path"], number)
            known[record["name"], names[0]] = names + family
    for benchmark, layer in measured:
        if layer is not None:
            # Feeds and groups are not nodes of the graph, so they have no number.
            unnumbered = layer_names(layer.split("/"), 0)[:-1]
            yield (benchmark, layer), known.get((benchmark, layer), unnumbered)
