"""How much of what people have does `xbench import` take?"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from traceback import format_exc

import xbench
from xbench.errors import InputError


class Tally:
    def __init__(self) -> None:
        self.counts = Counter[str]()

    @contextmanager
    def trying(self, name: str) -> Iterator[list[str]]:
        """Counts a refusal and a crash apart. What is added to the list is printed."""
        start, said = perf_counter(), list[str]()
        try:
            yield said
            outcome = "ok"
        except InputError as error:
            outcome, said = "refused", [" ".join(str(error).split())[:700]]
        except AssertionError as error:
            outcome, said = "wrong", [str(error)[:700] or format_exc(-2)]
        except Exception:
            outcome, said = "crashed", [format_exc(-3)]
        self.counts[outcome] += 1
        if said:
            print(f"{name}: {outcome} in {perf_counter() - start:.0f} s:", *said, flush=True)

    def finish(self) -> None:
        total = self.counts.total()
        print(
            f"{self.counts['ok']} of {total} ({self.counts['ok'] / total:.1%}): {dict(self.counts)}"
        )


def require_runs(suite: xbench.Suite, targets: str) -> None:
    """The step is `ok` only once each of its layers has passed, forward and backward."""
    result = xbench.run(suite, targets, quick=True, phase="step")
    failed = [f"{row['target']}: {row['message']}" for row in result.rows if row["status"] != "ok"]
    assert not failed, "; ".join(failed)
