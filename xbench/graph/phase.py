"""The phases that a benchmark can time."""

from enum import StrEnum


class Phase(StrEnum):
    """The part of training that one timed call computes. Reports show phases in this order."""

    FORWARD = "forward"
    BACKWARD = "backward"
    BACKWARD_INPUT = "backward_input"
    BACKWARD_WEIGHTS = "backward_weights"
    STEP = "step"

    @property
    def runs_forward(self) -> bool:
        """Whether the call runs a forward pass, instead of starting from a saved one."""
        return self in (Phase.FORWARD, Phase.STEP)

    @property
    def has_gradients(self) -> bool:
        return self is not Phase.FORWARD

    @property
    def has_input_gradients(self) -> bool:
        return self not in (Phase.FORWARD, Phase.BACKWARD_WEIGHTS)

    @property
    def has_weight_gradients(self) -> bool:
        return self not in (Phase.FORWARD, Phase.BACKWARD_INPUT)


DEFAULT_PHASES = (Phase.FORWARD, Phase.BACKWARD, Phase.STEP)
HALVES_OF_BACKWARD = (Phase.BACKWARD_INPUT, Phase.BACKWARD_WEIGHTS)


def without_overlap(phases: list[str]) -> list[str]:
    """Return the phases whose times add up to the total, with no work counted twice."""
    if Phase.STEP in phases:
        return [Phase.STEP]
    return [p for p in phases if Phase.BACKWARD not in phases or p not in HALVES_OF_BACKWARD]
