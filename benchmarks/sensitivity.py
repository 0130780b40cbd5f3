"""Does a known slowdown read as what it is?

python -m benchmarks.sensitivity
"""

import xbench
from benchmarks.shared import PLUGINS

ROWS = xbench.Layer(
    name="conv",
    op="conv2d",
    input=[32, 18, 18],
    kernel=3,
    train=False,
    sweep={"batch": [16, 32, 48, 64, 96], "filters": [32, 64]},
)


def main() -> None:
    slowed = f"torch:plugin={PLUGINS / 'slowed.py'}"
    targets = ["torch", f"{slowed}:env.FACTOR=2:label=twice", f"{slowed}:env.FACTOR=1.15:label=15%"]
    rows = xbench.run(ROWS, targets, interval="5%", budget=60).rows
    for target in ("twice", "15%"):
        own = [row for row in rows if row["target"] == target]
        ratios = " ".join(f"{row['ratio']:.2f}" for row in own)
        slower = sum(row["verdict"] == "slower" for row in own)
        print(f"{target}: slower in {slower} of {len(own)} rows; ratios {ratios}")


if __name__ == "__main__":
    main()
