"""xbench's `step` beside hand-written training steps of ResNet-18 and a transformer block.

python -m benchmarks.training_steps
"""

from statistics import geometric_mean

import xbench
from benchmarks.handwritten import RESNET_BATCH
from benchmarks.shared import handwritten

_SECONDS_BY_HAND = 1.5


def main() -> None:
    resnet = xbench.load_suite("resnet18")
    resnet.batch, resnet.optimizer = RESNET_BATCH, "sgd"
    for framework in ("torch", "jax", "tensorflow"):
        before, _ = handwritten(framework, "steps", _SECONDS_BY_HAND)
        rows = xbench.run([resnet, "transformer_block"], framework, phase="step", rounds=3).rows
        after, _ = handwritten(framework, "steps", _SECONDS_BY_HAND)
        for row in rows:
            by_hand = [times[f"{row['benchmark']} step"] for times in (before, after)]
            seconds = row["seconds"] or float("nan")
            print(
                f"{row['benchmark']} in {framework}: {seconds:.3f} s; by hand {by_hand[0]:.3f} s "
                f"before and {by_hand[1]:.3f} s after; "
                f"ratio {seconds / geometric_mean(by_hand):.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
