"""The steps at which a round lets a workload check a case."""

from collections.abc import Mapping, Sequence

from xbench.engine.records import Side
from xbench.engine.workers import messages as m
from xbench.engine.workers.client import Client, Failure, ask_together
from xbench.graph.values import Draw
from xbench.results.schema import VIEW
from xbench.verify.tolerance import Outcome


class Checker:
    """What a round does to a case around its timed calls."""

    def __init__(self, clients: Sequence[Client]) -> None:
        self._clients = {client.target.id: client for client in clients}

    def host_bytes(self, sides: Sequence[Side]) -> int:
        """The least memory that they and their check need."""
        raise NotImplementedError

    def before_timing(self, sides: Sequence[Side]) -> None:
        """In a case's first round: build it, and look at its first calls."""
        raise NotImplementedError

    def after_timing(self, sides: Sequence[Side]) -> None:
        raise NotImplementedError

    def after_release(self, sides: Sequence[Side], first_round: bool) -> None:
        """The workers are free for other cases."""
        raise NotImplementedError

    def _build(self, side: Side, checked: bool) -> m.Built:
        request = m.Build(case=side.case.encode(), checked=checked)
        return self._clients[side.target.id].ask(request)

    def _first_call(self, side: Side, built: m.Built, show: m.Shown | None) -> m.Called:
        """Notes what the first call tells beyond its results."""
        client, record = self._clients[side.target.id], side.record
        shape = 0 if side.case.shapes > 1 else None
        first = client.ask(m.Call(show=show, weigh=built.ready, keep=built.ready, shape=shape))
        side.first = first.usage if built.ready else None
        record.flags |= {VIEW, *first.flags} if first.view else set(first.flags)
        record.readings |= first.readings
        record.readings.setdefault("first_call_seconds", built.seconds + first.usage.seconds)
        record.readings.setdefault("build_seconds", built.prepare_seconds)
        return first

    def _failure(
        self, side: Side, outcome: Outcome, call: int | None, draw: Draw = "usual"
    ) -> Failure:
        if not outcome.failure:
            return Failure("unsupported", outcome.doubt or "")
        values = "" if draw == "usual" else f", with {draw} inputs"
        when = f" (call {call:,}{values})" if call else ""
        return self._clients[side.target.id].failure("mismatch", outcome.failure + when)

    def together(self, asked: Mapping[Side, m.Request[m.Reply]]) -> dict[Side, m.Reply]:
        """The replies of the sides that did not fail."""
        replies = ask_together({self._clients[s.target.id]: r for s, r in asked.items()})
        found = {}
        for side in asked:
            reply = replies[self._clients[side.target.id]]
            if isinstance(reply, Failure):
                side.record.fail(reply)
            else:
                found[side] = reply
        return found
