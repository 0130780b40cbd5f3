"""Check that an adapter's way of feeding inputs shares or copies memory as its name says."""

import numpy as np

from xbench.lowering.faults import Fault
from xbench.lowering.runnable import Runnable
from xbench.lowering.work import WrongTensor


def check_feed(runnable: Runnable) -> None:
    """Change each host array after it was fed, and raise WrongTensor unless the tensor reacts as
    the case's `feed` promises."""
    adapter, feed = runnable.adapter, runnable.case.feed
    for name, feeder in runnable.feeders.items():
        original = feeder.host.copy()
        tensor = feeder.call()
        adapter.sync((tensor,))
        feeder.host[...] = original == 0
        follows = not np.array_equal(adapter.to_host(tensor), original)
        adapter.sync((again := feeder.call(),))
        fed_anew = np.array_equal(adapter.to_host(again), feeder.host)
        overwritten = np.array_equal(adapter.to_host(tensor), feeder.host)
        feeder.host[...] = original
        if follows != (feed == "zero_copy"):
            does = "shares the array's memory" if follows else "copies the array"
            raise WrongTensor(f"feeding {name} as {feed} {does}", Fault.FEED)
        if not fed_anew:
            raise WrongTensor(
                f"feeding {name} as {feed} does not read the array on each call", Fault.FEED
            )
        if feed != "zero_copy" and overwritten != (feed == "in_place"):
            does = "overwrites the last tensor" if overwritten else "makes a new tensor"
            raise WrongTensor(f"feeding {name} as {feed} {does}", Fault.FEED)
