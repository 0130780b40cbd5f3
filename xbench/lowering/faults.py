"""Classifies failures, so that code can tell them apart without reading their messages."""

from enum import StrEnum

from xbench.errors import Unsupported


class Fault(StrEnum):
    """Names the kind of thing that went wrong in a call, such as a wrong shape or dtype."""

    SHAPE = "shape"
    DTYPE = "dtype"
    DEVICE = "device"
    FEED = "feed"
    NO_KERNEL = "no kernel"
    # The code raised an error, or xbench refused the way that it is to be called.
    RAISED = "raised"
    INPUT = "input"


class NoKernel(Unsupported):
    """Raised when an adapter has no kernel for an op that a case uses."""

    fault = Fault.NO_KERNEL
