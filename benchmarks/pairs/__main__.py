"""Race every pair: `python -m benchmarks.pairs [NAME...]`.

A mistake must give a mismatch. A rewrite must pass as it is, or with the options that its
mismatches name, in at most two further tries.
"""

import re
import sys
from typing import Any

import xbench
from benchmarks.pairs import Pair
from benchmarks.pairs.mistakes import MISTAKES
from benchmarks.pairs.rewrites import REWRITES

_TRIES = 3
_NAMED_OPTION = re.compile(r"--(tolerance|outputs|in-place) ('[^']+'|[^\s;]+)")


def problems(pair: Pair, options: dict[str, Any]) -> list[tuple[str, str]]:
    """The status and the message of each row that is not ok."""
    contenders = {"baseline": pair.baseline, "contender": pair.contender}
    try:
        result = xbench.race(contenders, quick=True, **pair.options, **options)
    except xbench.InputError as error:
        return [("refused", str(error))]
    found = [
        (row["status"] if row["target"] == "contender" else "baseline fails", row["message"] or "")
        for row in result.rows
        if row["status"] != "ok"
    ]
    return list(dict.fromkeys(found))


def named_options(pair: Pair, message: str) -> dict[str, Any]:
    """What a user would add after reading the message."""
    if "--compare-by" in message and pair.same:
        return {"compare_by": pair.same}
    named = _NAMED_OPTION.findall(message)
    return {flag.replace("-", "_"): value.strip("'") for flag, value in named}


def is_caught(pair: Pair) -> bool:
    found = problems(pair, {})
    caught = "mismatch" in dict(found) and "baseline fails" not in dict(found)
    print(f"{'caught' if caught else 'MISSED':7} {pair.name}: {found[0][1] if found else 'ok'}")
    return caught


def passes(pair: Pair) -> bool:
    options: dict[str, Any] = {}
    for _ in range(_TRIES):
        found = problems(pair, options)
        # Where only the forward pass can be proved, a step without a ratio is the right answer.
        if "compare_by" in options:
            found = [one for one in found if "cannot judge gradients" not in one[1]]
        if not found:
            shown = {name: getattr(value, "__name__", value) for name, value in options.items()}
            print(f"{'passes':7} {pair.name}{f' with {shown}' if shown else ''}")
            return True
        if (more := options | named_options(pair, found[0][1])) == options:
            break
        options = more
    print(f"{'REFUSED':7} {pair.name} with {options}: {found}")
    return False


def main(names: list[str]) -> None:
    for title, pairs, judge in (("caught", MISTAKES, is_caught), ("pass", REWRITES, passes)):
        chosen = [pair for pair in pairs if not names or pair.name in names]
        print(f"{sum(map(judge, chosen))} of {len(chosen)} {title}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
