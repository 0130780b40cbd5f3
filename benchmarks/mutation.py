"""Does the check catch wrong kernels? Random faults, over every op, dtype and phase.

python -m benchmarks.mutation [COUNT] [SEED]

Only faults that change a value beyond rounding count. It lists those that passed, and exits 1 if
they are over 1%.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random

from benchmarks.shared import PLUGINS
from xbench.engine.options import Options
from xbench.engine.records import Record, Side
from xbench.engine.workers.fleet import Fleet, require_all
from xbench.graph.dtypes import DTYPES
from xbench.graph.phase import Phase
from xbench.host import scratch
from xbench.lowering.case import Case
from xbench.tools.conformance.kit import CASES
from xbench.workloads.suite.checking import SuiteChecker
from xbench.workloads.suite.setup import set_up

MOST_MISSED = 0.01
_OF_A_RESULT = (
    *("dropped sample", "dropped channel", "one value", "swapped axes", "wrong edge"),
    *("scaled", "clipped tail", "stale", "never cleared", "wrong later"),
)
# At an operand, a skipped term leaves part of it out of the result, and the other writes to it.
_OF_AN_OPERAND = ("skipped term", "skipped term", "scaled")


@dataclass(frozen=True)
class Mutant:
    benchmark: str
    phase: str
    dtype: str
    op: str
    site: str
    fault: str
    seed: int


def _drawn(benchmark: str, case: Case, random: Random) -> Mutant:
    sites = ["gradient"] * 3 * case.phase.has_gradients + ["output"] * 3 * case.phase.runs_forward
    # A random op's result cannot be held against a second run of it.
    site = random.choice(sites + ["operand"] * (case.phase.runs_forward and not case.graph.random))
    faults = _OF_AN_OPERAND if site == "operand" else _OF_A_RESULT
    # Under a mixed dtype a kernel gets cast copies, and writing to one changes nothing.
    fault = random.choice(faults[:1] if site == "operand" and "mixed" in case.dtype else faults)
    op = random.choice(case.graph.nodes).op.name
    return Mutant(benchmark, case.phase.value, case.dtype, op, site, fault, random.getrandbits(30))


def trials(count: int, seed: int) -> Iterator[tuple[Mutant, bool]]:
    """Each mutant, and whether it was called a mismatch."""
    random = Random(seed)
    with scratch.folder() as folder:
        orders, changed = folder / "mutant.json", folder / "mutant.changed"
        orders.write_text("{}")
        target = f"mutant:threads=1:env.MUTANT={orders}"
        options = {"frameworks": target, "plugin": PLUGINS / "mutant.py", "phase": list(Phase)}
        setup = set_up([CASES], Options.read(options))
        rows = [row for row in setup.workload.rows if row.case.graph.nodes]
        with Fleet(setup.plugins, folder, setup.options.timeout) as fleet:
            fleet.start(setup.targets)
            require_all(fleet.failures)
            while count:
                row = random.choice(rows)
                case = replace(row.case, dtype=random.choice(DTYPES), seed=random.getrandbits(30))
                mutant, record = _drawn(row.benchmark.name, case, random), Record()
                keys = ("op", "site", "fault", "seed")
                orders.write_text(json.dumps({key: getattr(mutant, key) for key in keys}))
                changed.unlink(missing_ok=True)
                SuiteChecker(fleet.clients).untimed([Side(setup.targets[0], record, case)])
                if record.status == "error":  # it would drop a whole kind of fault unseen
                    raise RuntimeError(f"{mutant}: {record.message}")
                if changed.exists() and record.status != "unsupported":
                    count -= 1
                    yield mutant, record.status == "mismatch"


def main(count: str = "1000", seed: str = "1") -> None:
    found = list(trials(int(count), int(seed)))
    missed = [mutant for mutant, caught in found if not caught]
    for quality in ("fault", "dtype", "phase"):
        print(dict(Counter(getattr(mutant, quality) for mutant, _ in found)))
    print(*missed, sep="\n")
    ops = {mutant.op for mutant, _ in found}
    print(f"{len(found) - len(missed)} of {len(found)} caught, in {len(ops)} ops")
    sys.exit(len(missed) > MOST_MISSED * len(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
