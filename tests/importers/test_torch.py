"""Each import here also passes the proof, or it would raise."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import xbench
from xbench.errors import InputError
from xbench.features.importers.conversion import import_model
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
        *("reshape", "max_pool2d", "reshape", "softmax"),
    ]


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (lambda x: x * torch.sigmoid(x), ["silu"]),
        (lambda x: x * 0.5 * (1 + torch.erf(x / 2**0.5)), ["gelu"]),
        (lambda x: x * F.relu6(x + 3) / 6, ["hardswish"]),
        (lambda x: x * torch.sigmoid(1.702 * x), ["scale", "sigmoid", "mul"]),
        (lambda x: 1 - x / 255, ["scale", "scale"]),
        (lambda x: x - x.mean(-1, keepdim=True), ["mean", "scale", "add"]),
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
    model = nn.Sequential(
        nn.Conv2d(1, 4, 1), nn.ELU(), nn.MaxPool2d(2, dilation=2), nn.ELU(), nn.PixelShuffle(2)
    )
    with pytest.raises(InputError) as caught:
        import_model(model, (1, 6, 6))
    for phrase in ("4 ops", "aten.elu: at '1'", "'3'", "it is dilated", "pixel_shuffle: at '4'"):
        assert phrase in str(caught.value)


def _zero_a_column(x):
    y = x.relu()
    y[:, 0] = 0
    return y


@pytest.mark.parametrize(
    ("function", "phrase"),
    [
        (lambda x: x - x.mean(0), "across the batch"),
        (lambda x: x.softmax(0), "across the batch"),
        (lambda x: x / len(x), "the proof failed: the output"),
        (lambda x: x + torch.rand(4), "it is random"),
        (_zero_a_column, "writes into part of a tensor"),
        (lambda x: x if x.sum() > 0 else -x, "torch.export cannot trace"),
        (lambda x: x @ torch.ones(5, 2), "fails on this input"),
        (lambda x: "text", "returns no tensor"),
        (lambda x: x.half().float(), "from float32 to float16"),
    ],
)
def test_refusals(function, phrase):
    with pytest.raises(InputError, match=phrase):
        import_model(Forward(lambda _, x: function(x)), [4])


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
