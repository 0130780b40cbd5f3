"""Choose a result's charts. They are slow to draw and to read, so their number is limited."""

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

_MAX_NETWORKS = 5
_MAX_SWEEP_CHARTS = 16
_MAX_HISTOGRAMS = 12
_MAX_SAMPLED_BENCHMARKS = 2
_MAX_ROWS = 20


class ChartSelection:
    """The charts that one result gets, with notes on the charts that the limits left out."""

    def __init__(self, view: View) -> None:
        self._view = view
        # A sweep's last point stands for it; its curves show the others.
        last_points = [points[-1] for points in families(view).values()]
        self._plain = [b for b in view.benchmarks if not b.record["sweep"]]
        self._representatives = [*self._plain, *last_points]
        networks = [b for b in self._representatives if b.record["is_network"] and b.layers]
        self._networks = networks[:_MAX_NETWORKS]
        self._sweeps = list(sweep_charts(view))
        self._histograms = histogram_charts(view)
        every = sum(b.record["is_network"] and bool(b.layers) for b in view.benchmarks)
        self.notes = {
            "times": _limit_note(
                len(self._networks), every, "networks have charts of their layers"
            ),
            "sweeps": _limit_note(_MAX_SWEEP_CHARTS, len(self._sweeps), "charts are drawn"),
            "latency": _limit_note(_MAX_HISTOGRAMS, len(self._histograms), "histograms are drawn"),
        }

    def _subjects(self) -> list[tuple[str, Sequence[Line]]]:
        """Return the title and the table lines of each set of time and ratio charts."""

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
                *self._sweeps[:_MAX_SWEEP_CHARTS],
                *self._histograms[:_MAX_HISTOGRAMS],
            ]
        sampled = self._representatives[:_MAX_SAMPLED_BENCHMARKS]
        return [
            *choice_charts(view),
            *(chart for network in self._networks for chart in gap_charts(view, network)),
            *(c for subject in self._subjects() for c in layer_charts(view, *subject, _MAX_ROWS)),
            *self._sweeps[:_MAX_SWEEP_CHARTS],
            *islice(throughput_charts(view), _MAX_SWEEP_CHARTS),
            *self._histograms[:_MAX_HISTOGRAMS],
            *metric_charts(view),
            *roofline_charts(view),
            *(chart for one in sampled for chart in sample_charts(view, one)),
        ]


def _limit_note(shown: int, count: int, what: str) -> str:
    return f"{shown} of {count} {what}; the tables hold all." if shown < count else ""
