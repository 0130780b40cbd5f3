"""Each import here also passes the proof, or it would raise."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import xbench
from benchmarks.importing import architectures, require_runs, torch_layers
from xbench.errors import InputError
from xbench.importers.conversion import import_model
from xbench.ops import BUILTIN_OPS
from xbench.spec.resolve import resolve


class Forward(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def layers_of(imported, batch=5):
    graph = resolve(imported.suite, BUILTIN_OPS, {"batch": batch})[0][0].graph
    assert graph.output.shape[0] == batch
    return {node.name: node.op for node in graph.nodes}


def ops_of(imported):
    return [op.name for op in layers_of(imported).values()]


def shaken(model):
    """Fresh norms and biases are ones and zeros, which would hide a mix-up."""
    with torch.no_grad():
        for tensor in model.state_dict().values():
            if tensor.is_floating_point() and tensor.ndim == 1:
                tensor.add_(torch.rand_like(tensor) * 0.3)
    return model


def count(model):
    return sum(weight.numel() for weight in model.parameters())


def test_resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1])
    model = shaken(transformers.ResNetForImageClassification(config))
    imported = import_model(model, "3,32,32")
    layers = layers_of(imported)
    assert imported.params == count(model)
    assert imported.suite.train
    convolutions = [n for n, module in model.named_modules() if isinstance(module, nn.Conv2d)]
    assert {name.replace(".", "/") for name in convolutions} == {
        name for name, op in layers.items() if op.name == "conv2d"
    }


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_vit(attention):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "image_size": 16, "patch_size": 4}
    config = transformers.ViTConfig(
        **sizes, num_hidden_layers=2, num_attention_heads=2, attn_implementation=attention
    )
    model = shaken(transformers.ViTForImageClassification(config)).eval()
    imported = import_model(model, {"pixel_values": (3, 16, 16)})
    assert imported.params == count(model)
    assert imported.suite.train is False
    assert "repeat: 2" in imported.text
    ops = ops_of(imported)
    assert (ops.count("attention"), ops.count("transpose"), ops.count("matmul")) == (2, 1, 0)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_gpt2(attention):
    sizes = {"vocab_size": 50, "n_positions": 12, "n_embd": 16, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, attn_implementation=attention)
    model = shaken(transformers.GPT2LMHeadModel(config))
    imported = import_model(model, "input_ids=7:int64")
    layers = layers_of(imported)
    assert imported.params == count(model)
    assert imported.notes == []
    assert layers["transformer/h/1/mlp/act"].approximate
    core = layers["transformer/h/1/attn/attention"]
    assert (core.heads, core.causal, core.dropout) == (2, True, 0.1)
    assert "share: transformer/wte" in imported.text
    assert not {"reshape", "transpose"} & set(ops_of(imported))


@pytest.mark.parametrize("train", [True, False])
def test_torch_transformer_layer_moves_the_batch_and_back(train):
    model = shaken(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)).train(train)
    imported = import_model(model, (5, 8))
    assert imported.params == count(model)
    assert ops_of(imported).count("attention") == 1
    # The one that is left is the module's own copy, which takes q, k and v apart.
    assert ops_of(imported).count("transpose") == 1


def test_image_layers():
    model = nn.Sequential(
        nn.Conv2d(2, 4, (2, 3), padding="same", dilation=(1, 2)),
        nn.GroupNorm(2, 4),
        nn.ReLU6(inplace=True),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
        nn.Hardswish(),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.ZeroPad2d((1, 0, 2, 1)),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d((3, 2)),
        nn.Flatten(2),
        nn.Conv1d(6, 3, 2),
        nn.MaxPool1d(2),
        nn.Softmax(1),
    )
    imported = import_model(shaken(model), "2x8x9")
    assert imported.params == count(model)
    assert ops_of(imported) == [
        *("conv2d", "group_norm", "relu6", "max_pool2d", "conv_transpose2d", "hardswish"),
        *("upsample", "pad", "avg_pool2d", "adaptive_avg_pool2d", "reshape", "conv1d"),
        *("max_pool1d", "softmax"),
    ]


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (lambda x: x * torch.sigmoid(x), ["silu"]),
        (lambda x: x * 0.5 * (1 + torch.erf(x / 2**0.5)), ["gelu"]),
        (lambda x: x * F.relu6(x + 3) / 6, ["hardswish"]),
        (lambda x: x * torch.sigmoid(1.702 * x), ["scale", "sigmoid", "mul"]),
        (lambda x: 1 - x / 255, ["scale", "scale"]),
        (lambda x: x - x.mean(-1, keepdim=True), ["mean", "sub"]),
        (lambda x: x.transpose(0, 1).relu().transpose(0, 1), ["relu"]),
        (lambda x: x.mT.reshape(-1, 4, 6).mT, ["transpose", "reshape", "transpose"]),
        (lambda x: x @ x.mT, ["transpose", "matmul"]),
        (lambda x: x, ["identity"]),
    ],
)
def test_formulas_and_rearrangements(function, ops):
    assert ops_of(import_model(Forward(lambda _, x: function(x)), (4, 6))) == ops


def test_spelled_out_rms_norm():
    def norm(self, x):
        return self.gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))

    model = Forward(norm, gain=nn.Parameter(torch.rand(6)))
    assert ops_of(import_model(model, (4, 6))) == ["rms_norm"]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrences(kind):
    cell = kind(3, 4, 2, batch_first=True, bidirectional=True)
    imported = import_model(Forward(lambda self, x: self.cell(x)[0][:, -1], cell=cell), (5, 3))
    assert imported.params == count(cell)
    assert ops_of(imported).count(kind.__name__.lower()) == 2


def test_a_module_called_twice_shares_its_weights():
    model = Forward(lambda self, x: self.fc(self.fc(x).relu_()), fc=nn.Linear(4, 4))
    imported = import_model(model, [4])
    assert list(layers_of(imported)) == ["fc", "relu", "fc_2"]
    assert imported.params == 20


def test_several_inputs_and_outputs():
    def both(self, a, b):
        return {"a": self.left(a) + b, "b": (self.right(b), None)}

    model = Forward(both, left=nn.Linear(3, 2), right=nn.Linear(2, 5))
    imported = import_model(model, ["3", "2"])
    assert imported.params == count(model)
    assert list(layers_of(imported))[-1] == "outputs"
    assert "2 outputs" in imported.notes[0]


@pytest.mark.slow
def test_names_stay_text_and_still_find_their_layers():
    names = ["input", "loss", "no", "a: {b} #c", "1e3", "naïve/x"]
    inner = Forward(lambda self, x, y: self.get_submodule("no")(x) + y, no=nn.Tanh())

    def chain(self, x):
        seen = [x]
        for name in names:
            seen.append(self.get_submodule(name)(seen[-1]))
        return self.inner(seen[-1], seen[3]) * x

    model = Forward(chain, inner=inner, **{name: nn.Linear(3, 3) for name in names})
    found = list(layers_of(import_model(model, [3])))
    assert found[:6] == ["input_2", "loss_2", "no_", "a: {b} #c", "1e3", "naïve_x"]


def test_differences_in_parameters_are_noted():
    model = Forward(lambda self, x: self.used(x), used=nn.Linear(2, 2), idle=nn.Linear(2, 2))
    imported = import_model(model, [2])
    assert (imported.params, imported.source_params) == (6, 12)
    assert "6 parameters where the source has 12" in imported.text


def test_every_untranslatable_op_is_listed_at_once():
    def odd(_, x):
        return torch.fft.fft(x).real.relu() + torch.linalg.det(x)[:, None, None] + x.lgamma()

    with pytest.raises(InputError) as caught:
        import_model(nn.Sequential(nn.ELU(), Forward(odd)), (3, 3))
    for phrase in ("aten.fft_fft", "aten.linalg_det", "aten.lgamma: at '1'", "`xbench race`"):
        assert phrase in str(caught.value)
    assert "relu" not in str(caught.value)


@pytest.mark.parametrize(
    ("function", "phrase"),
    [
        (lambda x: x + torch.rand(4), "it is random"),
        (lambda x: x if x.sum() > 0 else -x, "torch.export cannot trace"),
        (lambda x: x * x.sum().item(), "the input decides"),
        (lambda x: x[x > 0].sum() + x, "aten.index"),
        (lambda x: x @ torch.ones(5, 2), "fails on this input"),
        (lambda x: "text", "returns no tensor"),
        (lambda x: (-1 - x.abs()).log(), "NaN or infinity"),
    ],
)
def test_refusals(function, phrase):
    with pytest.raises(InputError, match=phrase):
        import_model(Forward(lambda _, x: function(x)), [4])


def _written_in_parts(x):
    y = torch.zeros_like(x)
    y[:, 1:] = x[:, :-1]
    y[:, :, ::2] += x[:, :, 1::2]
    view = y.mT
    y[:, 0, 0] = 3
    return view


SPELLINGS = {
    "maths": (lambda x: x.clamp(-1, 2).exp().log1p().sum(1), ["clamp", "exp", "log1p", "sum"]),
    "mish": (lambda x: x * F.softplus(x).tanh(), ["mish"]),
    "einsum": (lambda x: torch.einsum("bij,bkj->kbi", x, x), ["einsum"]),
    "topk": (lambda x: x.topk(2).values, ["topk"]),
    "sort": (lambda x: x.sort(1, descending=True).values, ["sort"]),
    "places": (lambda x: x.max(-1).indices, ["argmax"]),
    "reversed": (lambda x: x.flip(1).roll(2, 2).repeat(1, 2, 1), ["flip", "roll", "tile"]),
    "chosen": (lambda x: x[:, [2, 0, 0]], ["constant", "index_select"]),
    "masked": (lambda x: x.masked_fill(x > 1, -torch.inf), ["gt", "masked_fill"]),
    "cropped": (lambda x: F.pad(x, (-1, 0)), ["slice"]),
    "variance": (lambda x: x.var((1, 2), correction=0), ["var", "flatten"]),
    "decomposed": (lambda x: F.normalize(x, dim=2), ["norm", "clamp", "div"]),
    "stopped": (lambda x: x - x.detach().amax(1, True), ["detach", "amax", "sub"]),
    "written": (_written_in_parts, None),
    "windows": (lambda x: x.unfold(2, 3, 2).diagonal(0, 1, 3), None),
    "scattered": (lambda x: torch.zeros_like(x).scatter(2, x.argmax(2, True), 1.0) * x, None),
    "by sample": (lambda x: x[torch.arange(len(x)), x.sum(2).argmax(1)], None),
    "frames": (lambda x: F.conv1d(x.reshape(-1, 1, 6), torch.ones(2, 1, 3)).view(len(x), -1), None),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name):
    function, ops = SPELLINGS[name]
    imported = import_model(Forward(lambda _, x: function(x)), (4, 6))
    assert not imported.notes
    assert imported.params == 0
    assert ops in (None, ops_of(imported))


@pytest.mark.parametrize(
    "function", [lambda x: x - x.mean(0), lambda x: x / len(x), lambda x: x @ x.T]
)
def test_a_model_that_mixes_its_samples_is_one_sample(function):
    imported = import_model(Forward(lambda _, x: function(x)), [4], batch=3)
    assert (imported.suite.batch, imported.suite.benchmarks[0].input) == (1, [3, 4])
    assert "cannot be kept apart" in imported.notes[0]


@pytest.mark.slow
def test_run_gives_such_a_model_its_batch_once():
    model = Forward(lambda _, x: x.softmax(0))
    rows = xbench.run(model, "torch", input=(4,), batch=3, quick=True, inference=True).rows
    assert [(row["status"], row["output_shape"]) for row in rows[:1]] == [("ok", [1, 3, 4])]


def test_inputs_come_from_where_the_model_is_defined():
    imported = import_model(Forward(lambda _, x: (2 * x).sqrt()), [4])
    assert "range: [0.1, 0.9]" in imported.text


def test_constants_stay_constants_and_frozen_weights_frozen():
    model = Forward(
        lambda self, x: self.last(self.first(x) * self.table),
        first=nn.Linear(3, 400).requires_grad_(False),
        last=nn.Linear(400, 2),
        table=nn.Buffer(torch.randn(400)),
    )
    model.last.bias.requires_grad = False
    imported = import_model(model, [3])
    assert (imported.params, imported.frozen_params, imported.notes) == (800, 1602, [])
    graph = resolve(imported.suite, BUILTIN_OPS)[0][0].graph
    assert graph.differentiable_weights == ["last.weight"]


def test_a_random_training_graph_gives_way_to_that_of_inference():
    imported = import_model(nn.Sequential(nn.Linear(3, 3), nn.RReLU(), nn.Dropout(0.2)), [3])
    assert imported.suite.train
    assert ops_of(imported) == ["dense", "leaky_relu", "dropout"]
    assert "rrelu is random" in imported.notes[0]


def test_experts_that_pick_their_rows_get_a_fixed_capacity():
    def routed(self, x):
        rows, y = x.flatten(0, 1), torch.zeros_like(x).flatten(0, 1)
        chosen = self.router(rows).argmax(-1)
        for index, expert in enumerate(self.experts):
            (own,) = torch.where(chosen == index)
            y.index_add_(0, own, expert(rows[own]))
        return y.view_as(x)

    experts = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])
    imported = import_model(Forward(routed, router=nn.Linear(4, 2), experts=experts), (20, 4))
    assert "fixed capacity" in imported.notes[0]
    assert ops_of(imported).count("index_add") == 2


def test_llama_keeps_its_high_level_ops():
    model, inputs = architectures.small_model("llama")
    imported = import_model(model, {"input_ids": inputs["input_ids"]})
    layers = layers_of(imported)
    assert (imported.params, imported.notes) == (count(model), [])
    assert set(ops_of(imported)) == {
        *("embedding", "rms_norm", "dense", "rotary", "attention", "add", "silu", "mul")
    }
    assert "spells out rms_norm, rotary." in imported.remarks[0]
    core = layers["layers/1/self_attn/attention"]
    assert (core.heads, core.kv_heads, core.causal) == (4, 2, True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", architectures.LISTED)
def test_models_that_users_bring(kind):
    model, inputs = architectures.small_model(kind)
    imported = import_model(model, inputs, batch=2)
    unused = 64 * (kind == "dinov2")  # its mask token
    assert imported.params + imported.frozen_params == count(model) - unused
    assert ("fixed capacity" in imported.text) == (kind == "mixtral")
    if kind in ("t5", "mixtral", "clip"):
        require_runs(imported.suite, "torch")


@pytest.mark.slow
def test_torchs_layers_and_losses():
    refused = set()
    for name, layer, inputs in torch_layers.layers():
        try:
            imported = import_model(layer, inputs, batch=3)
        except InputError:
            refused.add(name)
        else:
            assert imported.params == imported.source_params, name
    assert refused == {
        *("AdaptiveLogSoftmaxWithLoss", "CTCLoss", "GaussianNLLLoss"),
        *("FractionalMaxPool2d", "FractionalMaxPool3d"),
        "CrossMapLRN2d",  # Its backward is written by hand.
    }


@pytest.mark.slow
def test_run_takes_a_module_and_leaves_it_as_it_was():
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout(0.2))
    before = copy.deepcopy(model.state_dict())
    rows = xbench.run(model, "torch", input=(4,), quick=True, batch=4).rows
    assert {row["status"] for row in rows} == {"ok"}
    assert {(row["layer"], row["phase"]) for row in rows} >= {("1", "backward"), (None, "step")}
    assert all(module.training for module in model.modules())
    assert all(torch.equal(before[name], value) for name, value in model.state_dict().items())
    with pytest.raises(InputError, match="--input"):
        xbench.run(model, "torch")


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (lambda x: x.transpose(1, 2).contiguous(), ["transpose", "contiguous"]),
        (lambda x: x.mT.contiguous().mT.relu(), ["transpose", "contiguous", "transpose", "relu"]),
        (lambda x: x[:, :, 1:].contiguous(), ["slice", "contiguous"]),
        (lambda x: x.transpose(0, 1).contiguous().transpose(0, 1), ["clone"]),
        (lambda x: x.clone().relu_(), ["clone", "relu"]),
        (lambda x: x.contiguous().relu(), ["relu"]),
        (lambda x: x.mT.softmax(-1), ["transpose", "softmax"]),
        (lambda x: (x @ x.mT).clone().softmax(-1) @ x, ["attention"]),
    ],
)
def test_the_sources_copies_and_strides_are_kept(function, ops):
    assert ops_of(import_model(Forward(lambda _, x: function(x)), [4, 6])) == ops
