"""A run whose measuring happens on a cluster's nodes."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING

from xbench.engine.checkpoint import Checkpoint
from xbench.engine.cluster.choice import Survey, alike
from xbench.engine.cluster.connection import connected
from xbench.engine.cluster.orders import RESULT_STEM, Order, files_of, order_for
from xbench.engine.cluster.shares import Merger, Share, split
from xbench.engine.host_profiles import profile_stem
from xbench.engine.run import Run
from xbench.engine.workload import Plan
from xbench.errors import InputError
from xbench.results.schema import Document
from xbench.results.storage import write_atomically

if TYPE_CHECKING:
    from xbench.engine.cluster.nodes import ClusterNode, Dispatcher


class ClusterRun(Run):
    """A run that splits its benchmarks among a Ray cluster's nodes, and merges their results."""

    def _carry_out(self) -> Document:
        self._start = monotonic()
        self._listener.progress("connecting", None)
        with connected(str(self._setup.options.ray)):
            # Only now is Ray imported, with the variables that a local cluster needs.
            from xbench.engine.cluster.nodes import Dispatcher

            with closing(Dispatcher(files_of(self._setup), self._listener.say)) as dispatcher:
                nodes, survey = self._choose_nodes(dispatcher)
                return self._spread(dispatcher, nodes, self._merger(survey))

    @cached_property
    def _benchmark_names(self) -> list[str]:
        workload = self._setup.workload
        return [record["name"] for record in workload.known_benchmarks()] or [*workload.case_ids()]

    def _choose_nodes(self, dispatcher: "Dispatcher") -> "tuple[list[ClusterNode], Survey]":
        """Return a group of equal nodes to run on, and the first node's description of itself."""
        from xbench.engine.cluster.nodes import usable_nodes

        setup = self._setup
        offered = usable_nodes(any(not target.device.is_host for target in setup.targets))
        surveys, silent = dispatcher.survey(offered, order_for(setup, []))
        nodes, unlike = alike(surveys, setup.previous)
        left_out = [f"{node.name}: {why}" for node, why in {**silent, **unlike}.items()]
        if not nodes:
            raise InputError("\n  ".join(["no node can run this:", *left_out]))
        dispatcher.warnings += [f"Left out the node {text}" for text in left_out]
        return nodes, surveys[nodes[0]]

    def _merger(self, survey: Survey) -> Merger:
        """Return a merger for the nodes' results, which already holds the rows of a resumed run."""
        records = survey["records"]
        setup = self._with_started_targets(records, survey["failures"])
        targets = [replace(t, threads=t.threads or survey["threads"]) for t in setup.targets]
        self._setup = replace(setup, targets=targets)
        for target, record in zip(targets, records, strict=True):
            record["settings"]["plugin"] = target.plugin  # not the node's copy
        fresh = replace(self._setup, previous=None)
        empty = Checkpoint(
            fresh, Plan(setup.workload.known_benchmarks(), []), records, self._start
        ).document(complete=False)
        empty["machine"] = survey["machine"]
        if setup.previous:
            empty["created"] = setup.previous["created"]
        merger = Merger(empty, self._benchmark_names)
        if setup.previous:
            merger.add(setup.previous)
        return merger

    def _spread(
        self,
        dispatcher: "Dispatcher",
        nodes: "Sequence[ClusterNode]",
        merger: Merger,
    ) -> Document:
        """Measure the remaining benchmarks on the nodes, and save the result as each share
        arrives."""
        previous = self._setup.previous
        # A share arrives whole, so a benchmark has all its rows or none.
        done = {row["benchmark"] for row in previous["rows"]} if previous else set()
        case_ids = self._setup.workload.case_ids()
        shares = split(
            {name: ids for name, ids in case_ids.items() if name not in done}, len(nodes)
        )
        left = total = sum(len(share.cases) for share in shares)
        begun = monotonic()
        earlier = previous["wall_seconds"] if previous else 0.0

        def document(complete: bool) -> Document:
            seconds = earlier + monotonic() - self._start
            return merger.document(complete, seconds, dispatcher.warnings)

        self._save_first(document(False))
        work = [self._order(share, len(nodes) / total) for share in shares]
        self._listener.progress(f"{total} cases on {len(nodes)} nodes", None)
        try:
            for position, node, reply in dispatcher.measure(nodes, work):
                self._keep_profiles(reply["document"], reply["profiles"])
                merger.add(reply["document"], node.name)
                left -= len(shares[position].cases)
                self._save(document(False))
                seconds_left = (monotonic() - begun) * left / (total - left)
                self._listener.progress(f"{total - left} of {total} cases", seconds_left)
        except BaseException:
            self._save(document(False))
            raise
        return self._save(document(complete=not left))

    def _order(self, share: Share, budget_per_case: float) -> Order:
        """Return the order for a share of the benchmarks, with its part of the time budget."""
        budget = self._setup.options.budget
        own = budget * min(budget_per_case * len(share.cases), 1.0) if budget else None
        return order_for(self._setup, share.benchmarks, own)

    def _keep_profiles(self, part: Document, contents: Mapping[str, bytes]) -> None:
        """Save a node's .prof files beside the result, and point its profiles at the new names."""
        names = self._benchmark_names
        for profile in part.get("host_profiles", []):
            theirs, profile["file"] = profile["file"], None
            if theirs and self.path and self.path.is_file():
                stem = f"{profile_stem(self.path)}.{names.index(profile['benchmark']) + 1}"
                ours = stem + theirs.removeprefix(RESULT_STEM)
                profile["file"] = ours
                write_atomically(self.path.with_name(ours), contents[theirs])
