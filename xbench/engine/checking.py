"""The hooks through which a workload checks a case's results during a round."""

from collections.abc import Mapping, Sequence

from xbench.engine.records import Side
from xbench.engine.workers import messages as m
from xbench.engine.workers.client import Client, Failure, ask_together
from xbench.graph.values import Draw
from xbench.results.schema import VIEW
from xbench.verify.tolerance import Outcome


class Checker:
    """Verifies a case's results before and after its timed calls. Each workload has a subclass."""

    def __init__(self, clients: Sequence[Client]) -> None:
        self._clients = {client.target.id: client for client in clients}

    def host_bytes(self, sides: Sequence[Side]) -> int:
        """Return the least host memory that the case needs on all these targets, with its check."""
        raise NotImplementedError

    def before_timing(self, sides: Sequence[Side]) -> None:
        """Build the case on each target, and check its first calls. This runs in its first
        round."""
        raise NotImplementedError

    def after_timing(self, sides: Sequence[Side]) -> None:
        """Check the case again after each round's timed calls, while the workers still hold it."""
        raise NotImplementedError

    def after_release(self, sides: Sequence[Side], first_round: bool) -> None:
        """Run any checks that need other cases, now that the workers have freed the timed one."""
        raise NotImplementedError

    def _build(self, side: Side, checked: bool) -> m.Built:
        request = m.Build(case=side.case.encode(), checked=checked)
        return self._clients[side.target.id].ask(request)

    def _first_call(self, side: Side, built: m.Built, show: m.Shown | None) -> m.Called:
        """Make the case's first call, and record its flags, its readings and how long it took."""
        client, record = self._clients[side.target.id], side.record
        shape = 0 if side.case.shapes > 1 else None
        first = client.ask(
            m.Call(show=show, measure_memory=built.ready, keep=built.ready, shape=shape)
        )
        side.first = first.usage if built.ready else None
        record.flags.update(first.flags)
        if first.view:
            record.flags.add(VIEW)
        record.readings |= first.readings
        record.readings.setdefault("first_call_seconds", built.seconds + first.usage.seconds)
        record.readings.setdefault("build_seconds", built.prepare_seconds)
        return first

    def _failure(
        self, side: Side, outcome: Outcome, call: int | None, draw: Draw = "usual"
    ) -> Failure:
        """Return the Failure for a check that did not pass: a mismatch, or `unsupported` if the
        check could not decide."""
        if not outcome.failure:
            return Failure("unsupported", outcome.doubt or "")
        values = "" if draw == "usual" else f", with {draw} inputs"
        when = f" (call {call:,}{values})" if call else ""
        return self._clients[side.target.id].failure("mismatch", outcome.failure + when)

    def together(self, asked: Mapping[Side, m.Request[m.Reply]]) -> dict[Side, m.Reply]:
        """Send each side its request in parallel, and return the replies. A side that fails has its
        record marked, and is left out."""
        replies = ask_together({self._clients[s.target.id]: r for s, r in asked.items()})
        found = {}
        for side in asked:
            reply = replies[self._clients[side.target.id]]
            if isinstance(reply, Failure):
                side.record.fail(reply)
            else:
                found[side] = reply
        return found
