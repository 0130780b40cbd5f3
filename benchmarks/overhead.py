"""What xbench itself costs: the timing loop, start-up, large suites and refusals.

python -m benchmarks.overhead
"""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.shared import XBENCH, seconds_of
from xbench.engine.workers.timing import Timer

_NETWORK = "benchmarks:\n- input: [8]\n  layers:\n"
_SUITES = {
    "10,000 layers": (
        0,
        _NETWORK + "".join(f"  - {{op: dense, name: d{i}, units: 8}}\n" for i in range(10_000)),
    ),
    "too large a file": (2, "#" * 2**23),
    "too many values": (2, "a: [" + "1, " * 10**6 + "]"),
    "too deep": (2, "a: " + "[" * 10**6),
    "aliases": (
        2,
        "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)),
    ),
    "too many layers": (2, _NETWORK + "  - {op: relu, repeat: 1000000}"),
    "blocks of blocks": (
        2,
        "blocks:\n  b0: [relu]\n"
        + "".join(f"  b{i + 1}: [b{i}, b{i}]\n" for i in range(40))
        + _NETWORK
        + "  - b40",
    ),
    "too many layers in all points": (
        2,
        _NETWORK + "  - {op: relu, name: r}\n  sweep: {r.repeat: 1..5000}",
    ),
    "too many points": (2, _NETWORK + "  - relu\n  sweep: {batch: 1..9000000}"),
}


def _seconds(status: int, *arguments: str | Path) -> float:
    return median(seconds_of(*XBENCH, *arguments, status=status) for _ in range(3))


def main() -> None:
    timer = Timer(lambda: None, lambda outputs: None)
    timer.warm_up()
    per_call = median(timer.loop(9, 10_000)) / 10_000
    print(f"the loop around an empty call and sync: {per_call * 1e9:.0f} ns")
    print(f"--help: {_seconds(0, '--help'):.2f} s")
    print(f"show cifar10: {_seconds(0, 'show', 'cifar10'):.2f} s")
    with TemporaryDirectory() as folder:
        suite = Path(folder, "suite.yaml")
        for name, (status, text) in _SUITES.items():
            suite.write_text(text)
            print(f"show, {name}: {_seconds(status, 'show', suite):.2f} s")


if __name__ == "__main__":
    main()
