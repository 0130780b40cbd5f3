"""Which charts a result gets. Charts are slow to draw and to read, so their number is bounded."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from xbench.report.charts.canvas import Chart
from xbench.report.charts.choice import choice_charts
from xbench.report.charts.costs import metric_charts
from xbench.report.charts.gap import gap_charts
from xbench.report.charts.latency import histogram_charts, throughput_charts
from xbench.report.charts.layers import layer_charts
from xbench.report.charts.roofline import roofline_charts
from xbench.report.charts.samples import sample_charts
from xbench.report.charts.sweeps import sweep_charts
from xbench.report.choice import is_only_choice
from xbench.report.findings.sweeps import families
from xbench.report.view import BenchmarkView, Line, View

_MOST_NETWORKS = 5
_MOST_SWEEP_CHARTS = 16
_MOST_HISTOGRAMS = 12
_MOST_SAMPLED = 2
_FEW_ROWS = 20


class ChartSelection:
    def __init__(self, view: View) -> None:
        self._view = view
        # A sweep's last point stands for it; its curves show the others.
        last_points = [points[-1] for points in families(view).values()]
        self._plain = [b for b in view.benchmarks if not b.record["sweep"]]
        self._standing = [*self._plain, *last_points]
        networks = [b for b in self._standing if b.record["is_network"] and b.layers]
        self._networks = networks[:_MOST_NETWORKS]
        self._sweeps = list(sweep_charts(view))
        self._histograms = histogram_charts(view)
        every = sum(b.record["is_network"] and bool(b.layers) for b in view.benchmarks)
        self.notes = {
            "times": _limit_note(
                len(self._networks), every, "networks have charts of their layers"
            ),
            "sweeps": _limit_note(_MOST_SWEEP_CHARTS, len(self._sweeps), "charts are drawn"),
            "latency": _limit_note(_MOST_HISTOGRAMS, len(self._histograms), "histograms are drawn"),
        }

    def _subjects(self) -> list[tuple[str, Sequence[Line]]]:
        def named(benchmark: BenchmarkView, line: Line) -> Line:
            return replace(line, label=benchmark.name)

        wholes = [b.network for b in self._plain if b.network.phases]
        singles = [named(b, x) for b in self._plain if not b.record["is_network"] for x in b.layers]
        return [
            ("Whole networks", wholes if len(wholes) > 1 or not self._networks else []),
            *((b.name, [*b.layers, *b.groups_as_one_call]) for b in self._networks),
            ("Layers", singles),
            ("Feeding", [b.feed for b in self._plain if b.feed.phases]),
        ]

    def charts(self) -> list[Chart]:
        view = self._view
        if is_only_choice(view):
            return [
                *choice_charts(view),
                *self._sweeps[:_MOST_SWEEP_CHARTS],
                *self._histograms[:_MOST_HISTOGRAMS],
            ]
        return [
            *choice_charts(view),
            *(chart for network in self._networks for chart in gap_charts(view, network)),
            *(c for subject in self._subjects() for c in layer_charts(view, *subject, _FEW_ROWS)),
            *self._sweeps[:_MOST_SWEEP_CHARTS],
            *islice(throughput_charts(view), _MOST_SWEEP_CHARTS),
            *self._histograms[:_MOST_HISTOGRAMS],
            *metric_charts(view),
            *roofline_charts(view),
            *(c for one in self._standing[:_MOST_SAMPLED] for c in sample_charts(view, one)),
        ]


def _limit_note(shown: int, count: int, what: str) -> str:
    return f"{shown} of {count} {what}; the tables hold all." if shown < count else ""
