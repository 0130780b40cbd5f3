"""What `explain` has added to a result, as text."""

from collections.abc import Iterator
from dataclasses import dataclass

from xbench.report.numbers import duration
from xbench.report.view import View
from xbench.results.schema import Kernel, Row, row_name

_MOST_KERNELS = 4
# A kernel that takes less of its row than this is not named.
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Passage:
    title: str
    points: list[str]
    command: str = ""


def explanations(view: View) -> Iterator[tuple[Row, Passage]]:
    """For each row that has one."""
    rows, several = view.document["rows"], len(view.benchmarks) > 1
    profiled: dict[tuple[object, ...], list[Row]] = {}
    for row in (row for row in rows if row.get("kernels")):
        profiled.setdefault((row["benchmark"], row["layer"], row["phase"]), []).append(row)
    for row in (row for row in rows if row.get("findings")):
        points = ["Cause: " * f["cause"] + f["text"] for f in row["findings"] or ()]
        points += [
            f"Kernels in {other['target']}: {_listed(other['kernels'] or [])}."
            for other in profiled.get((row["benchmark"], row["layer"], row["phase"]), ())
            if other is row or not other.get("findings")
        ]
        yield row, Passage(f"{row_name(row, several)} in {row['target']}", points)


def distinct_explanations(view: View) -> list[Passage]:
    """Equal layers share one. The costliest row comes first."""
    found: dict[tuple[str, str], Passage] = {}
    for row, passage in sorted(explanations(view), key=lambda pair: -(pair[0]["seconds"] or 0)):
        found.setdefault((row["key"], row["target"]), passage)
    return list(found.values())


def _listed(kernels: list[Kernel]) -> str:
    least = _LEAST_SHARE * sum(kernel["seconds"] for kernel in kernels)
    named = [kernel for kernel in kernels[:_MOST_KERNELS] if kernel["seconds"] >= least]
    texts = [
        k["name"] + f" ×{k['calls']:g}" * (k["calls"] != 1) + f" {duration(k['seconds'])}"
        for k in named
    ]
    if rest := kernels[len(named) :]:
        texts.append(f"{len(rest)} more {duration(sum(kernel['seconds'] for kernel in rest))}")
    return "; ".join(texts)
