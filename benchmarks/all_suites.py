"""Run every bundled suite once on all three frameworks, and count the rows by status.

python -m benchmarks.all_suites FOLDER [DTYPE] [SUITE...]
"""

import sys
from collections import Counter
from pathlib import Path

import xbench
from xbench.spec.loader import bundled_suites

_AT_THEIR_OWN_BATCH = ("cifar10", "dispatch", "feed", "nested", "transformer_block")
_SMALL_BATCH = 1


def main(folder: str, dtype: str = "float32", *suites: str) -> None:
    for suite in suites or bundled_suites():
        result = xbench.run(
            suite,
            "torch,jax,tensorflow",
            quick=True,
            dtype=dtype,
            batch=None if suite in _AT_THEIR_OWN_BATCH else _SMALL_BATCH,
            output=Path(folder, f"{suite}-{dtype}.json"),
        )
        statuses = Counter(row["status"] for row in result.rows)
        print(f"{suite}: {dict(statuses)} in {result['wall_seconds']:.0f} s", flush=True)
        causes = Counter((row["target"], row["op"], row["message"]) for row in result.rows)
        for (target, op, message), count in causes.items():
            if message:
                print(f"  {count} rows of {op or 'networks'} on {target}: {message}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
