"""Places where an adapter must follow what its framework really does. Most matter only on a GPU."""

from types import SimpleNamespace

import pytest
import torch
from flax import nnx

from tests.tools.explain.test_kernels import kernels
from xbench import Layer, race
from xbench.plugin import Adapter, Settings, Use
from xbench.plugin.discovery import Plugins
from xbench_jax.adapter import JaxAdapter
from xbench_jax.nnx_models import NnxModel
from xbench_onnxruntime.kernel_runs import device_kernels
from xbench_torch.adapter import TorchAdapter
from xbench_torch.kernel_runs import kernel_runs
from xbench_torch.kernels import transformers
from xbench_torch.models import TorchModule, _WithoutDropout


def test_onnx_runtime_profiles_the_graph_that_it_timed(tmp_path):
    layer = Layer(op="dropout", input=[256], rate=0.5)
    assert "Dropout" in kernels("onnxruntime", tmp_path, layer)


def test_on_a_gpu_onnx_runtimes_launches_are_no_kernels():
    launch = {"cat": "Node", "name": "MatMul_kernel_time", "ts": 0, "dur": 5}
    assert device_kernels([launch]) is None
    (kernel,) = device_kernels([launch, {"cat": "Kernel", "name": "sgemm", "ts": 10, "dur": 900}])
    assert (kernel.name, kernel.end) == ("sgemm", pytest.approx(910e-6))


@pytest.mark.parametrize(("runs", "seconds"), [(None, None), ([], 0.0)])
def test_no_device_time_is_not_an_unknown_one(runs, seconds):
    adapter = Adapter(Settings("eager"))
    adapter.profile_kernels = lambda call: runs
    assert adapter.device_seconds(lambda: None, 0.0) == seconds


def test_a_recurrent_layer_is_flattened_after_it_gets_its_weights(monkeypatch):
    model, seen = TorchModule(torch.nn.LSTM(2, 2)), []
    adapter = TorchAdapter(Settings("eager", threads=torch.get_num_threads()))
    monkeypatch.setattr(
        torch.nn.RNNBase, "flatten_parameters", lambda rnn: seen.append(rnn.weight_ih_l0.data_ptr())
    )
    model.bind(adapter, model.read, Use(dtype="float32", training=True, gradients=True))
    assert seen[-1] == model.code.weight_ih_l0.data_ptr()


@torch.library.custom_op("xbench_tests::add_and_dropout", mutates_args=())
def add_and_dropout(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@pytest.mark.slow
def test_only_torchs_own_dropout_is_turned_off():
    x = torch.ones(1, 4, 8)
    with _WithoutDropout():
        assert torch.equal(add_and_dropout(x), x + 1)
        for drop in (torch.nn.Dropout(), torch.nn.Dropout1d(), torch.nn.FeatureAlphaDropout()):
            assert torch.equal(drop(x), x)


@pytest.mark.slow
def test_compiled_weights_are_static_for_cuda_graphs():
    TorchAdapter.preload(settings := Settings("compile", threads=torch.get_num_threads()))
    weight = TorchAdapter.weight(SimpleNamespace(settings=settings), torch.ones(2))
    assert weight._dynamo_static_input_type == "unguarded"


@pytest.mark.parametrize(("backend", "repeated"), [("CUDNN_ATTENTION", False), ("MATH", True)])
def test_keys_are_repeated_only_if_no_kernel_shares_heads(backend, repeated, monkeypatch):
    choice = int(getattr(torch.nn.attention.SDPBackend, backend))
    x = torch.ones(1, 2, 3, 8)
    assert torch._fused_sdp_choice(x, x[:, :1], x[:, :1], None, enable_gqa=True) >= 0
    monkeypatch.setattr(torch, "_fused_sdp_choice", lambda *operands, enable_gqa: choice)
    on_a_gpu = SimpleNamespace(is_cuda=True, itemsize=2)
    assert transformers._lacks_shared_heads(on_a_gpu, x, x, mask=x) == repeated


def test_the_users_own_ranges_are_no_kernels():
    def call():
        with torch.profiler.record_function("shop::block"):
            torch.ones(4).relu()

    names = {run.name for run in kernel_runs(call, "cpu")}
    assert "aten::relu" in names and "shop::block" not in names


@pytest.mark.slow
def test_threads_are_recorded_after_the_users_file_has_set_them(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("import torch\ntorch.set_num_threads(1)\ndef f(x):\n    return x + 1\n")
    result = race([f"{file}:f", torch.relu], input=(4,), threads=2, quick=True, unchecked=True)
    assert [target["settings"]["threads"] for target in result.targets] == [1, 2]
    assert "threads differs" in str(result)


@pytest.mark.parametrize(("device", "for_keras"), [("cpu", "cpu"), ("rocm:1", "cuda:1")])
def test_keras_on_torch_is_told_its_device(device, for_keras):
    variables = Plugins().framework("torch").environment(Settings("eager", device, user_code=True))
    assert variables["KERAS_TORCH_DEVICE"] == for_keras


def test_a_batch_norm_that_its_author_froze_stays_frozen():
    rngs = nnx.Rngs(0)
    frozen = nnx.BatchNorm(4, use_running_average=True, rngs=rngs)
    model = NnxModel(nnx.Sequential(frozen, nnx.Dropout(0.0, deterministic=False, rngs=rngs)))
    bound = model.bind(
        JaxAdapter(Settings("eager")), model.read, Use(dtype="float32", training=True)
    )
    x = nnx.initializers.ones(None, (2, 4))
    output, _ = bound.call(tuple(bound.weights.values()), bound.state, x)
    # Batch statistics would turn equal samples into zeros.
    assert model.training and float(output.min()) > 0.99
