"""Check that simultaneous callers get what one caller alone does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xbench.lowering.observation import finished
from xbench.lowering.work import WrongTensor
from xbench.verify.tolerance import relative_error, tolerance
from xbench.workloads.code.worker.call import CodeCall


def require_thread_safety(call: CodeCall, simultaneous: Sequence[Any]) -> None:
    """Raise WrongTensor if any concurrent caller's results differ from those of a single call.
    `simultaneous` holds each caller's latest results."""
    # The results are copied first, since the next call may write to the same buffers.
    observed = [
        {label: np.array(array) for label, array in call.results(one).arrays.items()}
        for one in simultaneous
    ]
    alone = call.results(finished(call, call.next_call())).arrays
    for label, expected in alone.items():
        for arrays in observed:
            actual = arrays.get(label)
            if actual is None or actual.shape != expected.shape or _differs(actual, expected, call):
                raise WrongTensor(
                    f"with {call.callers} callers at once, its {label} is not that of one caller "
                    "alone, so the code is not safe for threads"
                )


def _differs(actual: Any, expected: Any, call: CodeCall) -> bool:
    ours, theirs = (
        np.nan_to_num(np.asarray(x, complex), posinf=0, neginf=0) for x in (actual, expected)
    )
    return bool(relative_error(ours, theirs) > tolerance(call.trial.dtype))
