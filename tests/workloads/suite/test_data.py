import pickle

import numpy as np
import pytest

import xbench
from xbench import InputError, Network, Suite
from xbench.ops import BUILTIN_OPS
from xbench.spec.resolve import resolve
from xbench.workloads.suite.data import read_batches, write_activations

LAYERS = ["relu", {"op": "max_pool2d", "kernel": 8}, "flatten", {"op": "dense", "units": 10}]
NETWORK = Network(name="n", batch=4, input=[3, 32, 32], layers=LAYERS, loss="softmax_cross_entropy")
((BENCHMARK,),) = resolve(Suite(benchmarks=[NETWORK]), BUILTIN_OPS)
X = np.random.default_rng(0).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)
Y = np.arange(6, dtype=np.uint8)


def test_each_kind_of_file_gives_the_same_batch(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=Y[:, None])
    np.save(tmp_path / "b.npy", X / 255)
    np.hstack([Y[:, None], X.reshape(6, -1)]).tofile(tmp_path / "c.bin")
    for name in ("a.npz", "b.npy", "c.bin"):
        batch = read_batches(str(tmp_path / name), [BENCHMARK])["n"]
        np.testing.assert_allclose(batch["input"], X[:4] / 255, rtol=1e-6)
        assert name == "b.npy" or batch["loss target"].tolist() == [0, 1, 2, 3]


def test_each_layer_gets_its_real_activations(tmp_path):
    files = write_activations(BENCHMARK, {"input": X[:4] - 100.0}, tmp_path / "data")
    np.testing.assert_array_equal(np.load(files["relu_1"]), np.maximum(X[:4] - 100.0, 0))


@pytest.mark.slow
def test_real_data_with_its_ties_passes_the_check(tmp_path):
    np.savez(tmp_path / "a.npz", x=X // 64 - 2.0, y=Y)
    network = NETWORK.model_copy(update={"input_grad": True})
    rows = xbench.run(network, "torch", data=tmp_path / "a.npz", quick=True).rows
    assert [row["status"] for row in rows] == ["ok"] * 12


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X.transpose(0, 2, 3, 1)}, "move the channels"),
        ({"x": X[:2]}, "use --batch 2"),
        ({"images": X}, "no array x among images"),
        ({"x": X, "y": Y + 8}, "from 0 to 9"),
        ({"x": X * np.nan}, "NaN"),
        ({"x": np.array([{}], dtype=object)}, "pickles"),
        (pickle.dumps({"data": 1}), "pickles"),
        (b"PK\x03\x04cut", "damaged"),
        (b"", "not a known kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_refused(arrays, cause, tmp_path):
    path = tmp_path / "data.npz"
    path.write_bytes(arrays) if isinstance(arrays, bytes) else np.savez(path, **arrays)
    with pytest.raises(InputError, match=f"data.npz: .*{cause}"):
        xbench.run(NETWORK, "torch", data=path)
