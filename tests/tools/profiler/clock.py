"""A clock that moves only when a test moves it, so that every time is known exactly."""

import json

from xbench.tools.profiler.profile import Profile
from xbench.tools.profiler.timeline import Timeline


class Clock:
    now = 0.0

    def __call__(self):
        return self.now

    def tick(self, seconds):
        self.now += seconds


CLOCK = Clock()


def clocked(probe, trace=None, batch=None):
    return Profile(probe, Timeline(probe, batch, bool(trace), CLOCK), trace)


def totals(profile):
    """By layer: calls, forward seconds and backward seconds."""
    return {
        row["layer"]: (row["calls"], row["forward_total_seconds"], row["backward_total_seconds"])
        for row in profile.rows
    }


def backward_ops(trace):
    """By layer, the ops whose gradients a trace file shows."""
    ops = {}
    for event in json.loads(trace.read_text())["traceEvents"]:
        if "op" in event["args"]:
            ops.setdefault(event["name"], []).append(event["args"]["op"])
    return ops
