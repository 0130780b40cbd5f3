import pytest

import xbench
from tests.support import TOY


@pytest.mark.slow
def test_each_round_places_its_tensors_anew(tmp_path):
    layer = xbench.Layer(name="it", op="tanh", input=[4096], batch=64, train=False)
    xbench.run(layer, f"toy:env.FAULT=address:env.SIGNS={tmp_path}", plugin=TOY, rounds=10)
    offsets = {int(file.read_text()) % 4096 for file in tmp_path.iterdir()}
    assert len(offsets) > 6  # of 256 that malloc can give
