"""Writes a profile's spans in Chrome's trace event format, which Perfetto also reads."""

import json
from typing import Any

from xbench.tools.profiler.timeline import Span, Timeline


def render_trace(timeline: Timeline) -> bytes:
    # Viewers nest events by their order, so the longer of two that start together goes first.
    spans = sorted(timeline.spans, key=lambda span: (span.start, -span.end))
    events = ",\n".join(json.dumps(_event(span, timeline.started)) for span in spans)
    return f'{{"displayTimeUnit": "ms", "traceEvents": [\n{events}\n]}}\n'.encode()


def _event(span: Span, origin: float) -> dict[str, Any]:
    """Return a span as a trace event, with its times in microseconds since `origin`."""
    # Both ends are rounded alike, so that neighbours never overlap.
    start, end = (round((moment - origin) * 1e9) for moment in (span.start, span.end))
    details = {"type": type(span.node.module).__name__} if span.node else {}
    if span.op:
        details["op"] = span.op
    return {
        "name": (span.node.path or span.node.name) if span.node else span.phase,
        "cat": span.phase,
        "ph": "X",
        "ts": start / 1e3,
        "dur": (end - start) / 1e3,
        "pid": 1,
        "tid": 1,
        "args": details,
    }
