"""What kind of thing went wrong, for code that must tell without reading the message."""

from enum import StrEnum

from xbench.errors import Unsupported


class Fault(StrEnum):
    SHAPE = "shape"
    DTYPE = "dtype"
    DEVICE = "device"
    FEED = "feed"
    NO_KERNEL = "no kernel"
    # The code raised an error, or xbench refused the way that it is to be called.
    RAISED = "raised"
    INPUT = "input"


class NoKernel(Unsupported):
    fault = Fault.NO_KERNEL
