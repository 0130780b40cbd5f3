from dataclasses import replace

import pytest

from tests.lowering.building import KERNELS, layer_case, toy
from xbench.lowering.runnable import Runnable
from xbench.lowering.sharing import check_feed
from xbench.lowering.work import WrongTensor


@pytest.mark.parametrize(
    ("feed", "complaint"), [("new", "shares the array's memory"), ("zero_copy", "copies the array")]
)
def test_a_feed_must_share_or_copy_as_its_name_says(feed, complaint, monkeypatch):
    case = replace(layer_case(op="relu", input=[5]), feed=feed)
    check_feed(Runnable(case, toy(), KERNELS))
    monkeypatch.setattr("tests.plugins.toy.FAULT", "feed")
    with pytest.raises(WrongTensor, match=f"feeding input as {feed} {complaint}"):
        check_feed(Runnable(case, toy(), KERNELS))
