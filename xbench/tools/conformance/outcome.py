"""Holds and prints the results of an adapter's conformance check, with advice on what to fix."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from xbench.engine.cases import FEED, PlannedRow
from xbench.engine.records import Record
from xbench.graph.phase import Phase
from xbench.lowering.faults import Fault
from xbench.results.schema import FAILED

_SHOWN_PER_FIX = 3
_NAMED_PER_REASON = 8
_GAP_ADVICE = "If the framework cannot do this, declare a `Gap`."


class ConformanceRow(TypedDict):
    """Holds the outcome of checking an adapter on one case, in one phase and dtype."""

    case: str
    op: str | None
    phase: str
    dtype: str
    status: str
    message: str | None
    fix: str | None
    # This repeats `fix`, under the documented key that earlier releases used.
    cure: str | None


def finding(row: PlannedRow, record: Record) -> ConformanceRow:
    """Return the outcome of one checked row, with advice on what to fix if it failed."""
    fix = _fix(row, record.fault) if record.status in FAILED else None
    return {
        "case": row.benchmark.name,
        "op": row.op,
        "phase": row.case.phase.value,
        "dtype": row.case.dtype,
        "status": record.status,
        "message": record.message,
        "fix": fix,
        "cure": fix,
    }


def _fix(row: PlannedRow, fault: Fault | None) -> str:
    case = row.case
    if row.op == FEED or fault is Fault.FEED:
        return "Fix `feeder`, or raise `Unsupported` in it."
    if fault is Fault.DTYPE:
        return f"Keep the dtype that `to_device` is given, in it and in each kernel. {_GAP_ADVICE}"
    if fault is Fault.DEVICE:
        return "Fix `to_device` or `device_of`: tensors belong on `settings.device`."
    if case.phase is Phase.STEP:
        method = "step" if case.optimizer == "none" else "train"
        return f"Fix any layer above first, and then `{method}`."
    if row.op is None:
        return "Fix any layer above first, and then `compile`."
    if case.phase is Phase.BACKWARD:
        return (
            f"Fix the gradient: in `record` and `backward`, or in these ops' kernels. {_GAP_ADVICE}"
        )
    hint = ", minding `channels_last` and `weight_axes`" if fault is Fault.SHAPE else ""
    return f"Fix the kernel `{row.op}`{hint}. {_GAP_ADVICE}"


class Conformance:
    """Holds the results of `xbench.check_adapter`, and prints as `xbench adapter check` does."""

    def __init__(self, title: str, rows: list[ConformanceRow], lacking: Mapping[str, str]) -> None:
        """Store the rows. `lacking` maps each message about a missing kernel to the op's name."""
        self._title = title
        self.rows = rows
        self._lacking = lacking

    @property
    def passed(self) -> bool:
        """Whether at least one case ran and none failed. An unsupported case is not a failure."""
        statuses = {row["status"] for row in self.rows}
        return "ok" in statuses and statuses.isdisjoint(FAILED)

    def __repr__(self) -> str:
        failed = [row for row in self.rows if row["status"] in FAILED]
        if failed:
            verdict = f"fails {len(failed)} of {len(self.rows)} checks."
        elif self.passed:
            verdict = "conforms."
        else:
            verdict = "fails: it ran no case. Give its adapter a kernel, `to_device` and `to_host`."
        blocks = [self._counts(), self._gaps(), *_by_fix(failed), [f"{self._title} {verdict}"]]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def _counts(self) -> list[str]:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for row in self.rows:
            if row["case"] == "sync":
                part = "sync"
            elif row["dtype"] == self.rows[0]["dtype"]:
                part = row["phase"]
            else:
                part = row["dtype"]
            counts[part]["failed" if row["status"] in FAILED else row["status"]] += 1
        return [
            f"{part:<16}" + ", ".join(f"{count} {status}" for status, count in tally.most_common())
            for part, tally in counts.items()
        ]

    def _gaps(self) -> list[str]:
        refusals = (row["message"] or "" for row in self.rows if row["status"] == "unsupported")
        reasons = Counter(message for message in refusals if message not in self._lacking)
        lacking = list(self._lacking.values())
        lines = [f"  {reason} ({count})" for reason, count in reasons.most_common()]
        if lacking:
            lines.append(f"  no kernel for {', '.join(lacking)}")
        return ["Unsupported:", *lines] if lines else []


def _by_fix(failed: Sequence[ConformanceRow]) -> Iterator[list[str]]:
    """Yield a block of lines for each piece of advice, listing the failures that it applies to."""
    grouped: dict[str, list[ConformanceRow]] = defaultdict(list)
    for row in failed:
        grouped[row["fix"] or ""].append(row)
    for fix, rows in grouped.items():
        lines = [
            f"  {row['case']}, {row['phase']}, {row['dtype']}: {row['message']}"
            for row in rows[:_SHOWN_PER_FIX]
        ]
        if others := rows[_SHOWN_PER_FIX:]:
            names = list(dict.fromkeys(row["op"] or row["case"] for row in others))
            more = ", ..." if len(names) > _NAMED_PER_REASON else ""
            lines.append(
                f"  and {len(others)} more, of {', '.join(names[:_NAMED_PER_REASON])}{more}"
            )
        yield [fix, *lines]
