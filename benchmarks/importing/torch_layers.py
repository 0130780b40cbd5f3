"""Import every layer and loss of torch.nn whose forward takes plain tensors, in training mode.

python -m benchmarks.importing.torch_layers [TARGETS]

With TARGETS, each suite also runs on them.
"""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

import xbench
from benchmarks.importing import Tally
from xbench.importers.conversion import import_model

# Containers, base classes and wrappers, which compute nothing of their own.
_NO_LAYERS = (
    *("Module", "Container", "Sequential", "ModuleList", "ModuleDict", "ParameterList"),
    *("ParameterDict", "RNNBase", "RNNCellBase", "DataParallel"),
)
_VECTOR, _TOKENS, _LABEL = "6", "5,8", ":int64"


class _Calling(nn.Module):  # type: ignore[misc]
    """For a layer with an argument that has no batch first."""

    def __init__(self, layer: Any, call: Any) -> None:
        super().__init__()
        self.layer, self._call = layer, call

    def forward(self, *inputs: Any) -> Any:
        return self._call(self.layer, *inputs)


def _by_dimension(name: str) -> tuple[Any, list[str]]:
    axes, make = int(name[-2]), getattr(nn, name)
    image = ",".join(["4", *["6", "7", "8"][-axes:]])
    if "Unpool" in name:
        return make(2), [image, f"{image}:int64"]
    arguments: dict[str, tuple[Any, ...]] = {
        "LazyConv": (3, 3),
        "Conv": (4, 3, 3),
        "Lazy": (),
        "Norm": (4,),
        "ConstantPad": (2, 0.5),
        "Pad": (2,),
        "Fractional": (2, 3),
        "Adaptive": (3,),
        "LPPool": (2, 2),
        "Pool": (2,),
        "Upsampling": (9,),
    }
    return make(*next((a for part, a in arguments.items() if part in name), ())), [image]


def _special() -> dict[str, tuple[Any, list[str]]]:
    def state(layer: Any, x: Any, *states: Any) -> Any:
        first = [s.transpose(0, 1).contiguous() for s in states]
        return layer(x, first if first[1:] else first[0])

    causal = nn.Transformer.generate_square_subsequent_mask(5)
    encoder = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)
    decoder = nn.TransformerDecoderLayer(8, 2, 12, batch_first=True)
    recurrent = {"num_layers": 2, "batch_first": True, "bidirectional": True}
    padded, decoded = [_TOKENS, "src_key_padding_mask=5:bool"], [_TOKENS, "7,8", "7:bool"]

    def decode(layer: Any, x: Any, memory: Any, mask: Any) -> Any:
        return layer(x, memory, tgt_mask=causal, memory_key_padding_mask=mask, tgt_is_causal=True)

    def aligned(loss: Any, x: Any, target: Any) -> Any:
        return loss(x.log_softmax(-1).transpose(0, 1), target + 1, [5] * len(x), [2] * len(x))

    return {
        "AdaptiveLogSoftmaxWithLoss": (
            nn.AdaptiveLogSoftmaxWithLoss(6, 8, [4], 2),
            [_VECTOR, _LABEL],
        ),
        "Bilinear": (nn.Bilinear(6, 6, 3), [_VECTOR] * 2),
        "CTCLoss": (_Calling(nn.CTCLoss(), aligned), [_TOKENS, "2:int64"]),
        "ChannelShuffle": (nn.ChannelShuffle(2), ["4,3,3"]),
        "CosineEmbeddingLoss": (
            _Calling(nn.CosineEmbeddingLoss(), lambda f, a, b, y: f(a, b, 2 * y - 1)),
            [_VECTOR, _VECTOR, _LABEL],
        ),
        "CrossMapLRN2d": (nn.CrossMapLRN2d(3), ["4,3,3"]),
        "Embedding": (nn.Embedding(9, 4), ["5:int64"]),
        "EmbeddingBag": (nn.EmbeddingBag(9, 4), ["5:int64"]),
        "Fold": (nn.Fold((4, 5), 2), ["8,12"]),
        "GaussianNLLLoss": (nn.GaussianNLLLoss(), [_VECTOR] * 3),
        "GroupNorm": (nn.GroupNorm(2, 4), ["4,3,3"]),
        "GRU": (_Calling(nn.GRU(8, 3, **recurrent), state), [_TOKENS, "4,3"]),
        "GRUCell": (nn.GRUCell(6, 6), [_VECTOR] * 2),
        "LSTM": (_Calling(nn.LSTM(8, 3, **recurrent), state), [_TOKENS, "4,3", "4,3"]),
        "LSTMCell": (_Calling(nn.LSTMCell(6, 6), lambda cell, x, *s: cell(x, s)), [_VECTOR] * 3),
        "LayerNorm": (nn.LayerNorm([5, 8]), [_TOKENS]),
        "LazyLinear": (nn.LazyLinear(3), [_VECTOR]),
        "Linear": (nn.Linear(6, 3), [_VECTOR]),
        "LinearCrossEntropyLoss": (
            getattr(nn, "LinearCrossEntropyLoss", nn.Linear)(6, 4),
            [_VECTOR, _LABEL],
        ),
        "LocalResponseNorm": (nn.LocalResponseNorm(3), ["4,3,3"]),
        "MarginRankingLoss": (nn.MarginRankingLoss(), [_VECTOR] * 3),
        "MultiLabelMarginLoss": (nn.MultiLabelMarginLoss(), [_VECTOR, "6:int64"]),
        "MultiheadAttention": (
            nn.MultiheadAttention(8, 2, batch_first=True),
            [_TOKENS] * 3 + ["5:bool"],
        ),
        "NLLLoss2d": (nn.NLLLoss(), ["4,3,3", "3,3:int64"]),
        "PixelShuffle": (nn.PixelShuffle(2), ["4,3,3"]),
        "PixelUnshuffle": (nn.PixelUnshuffle(2), ["3,4,4"]),
        "RMSNorm": (nn.RMSNorm(8), [_TOKENS]),
        "RNN": (_Calling(nn.RNN(8, 3, **recurrent), state), [_TOKENS, "4,3"]),
        "RNNCell": (nn.RNNCell(6, 6), [_VECTOR] * 2),
        "SyncBatchNorm": (nn.SyncBatchNorm(4), ["4,3,3"]),
        "Threshold": (nn.Threshold(0.1, 2), [_VECTOR]),
        "Transformer": (
            _Calling(
                nn.Transformer(8, 2, 1, 1, 12, batch_first=True),
                lambda f, x, y, m: decode(f, y, x, m),
            ),
            decoded,
        ),
        "TransformerDecoder": (_Calling(nn.TransformerDecoder(decoder, 2), decode), decoded),
        "TransformerDecoderLayer": (_Calling(decoder, decode), decoded),
        "TransformerEncoder": (nn.TransformerEncoder(encoder, 2), padded),
        "TransformerEncoderLayer": (encoder, padded),
        "Unflatten": (nn.Unflatten(1, (2, 3)), [_VECTOR]),
        "Unfold": (nn.Unfold(2, padding=1), ["2,4,5"]),
        "Upsample": (nn.Upsample(scale_factor=1.5, mode="bicubic"), ["2,4,6"]),
        **{
            name: (getattr(nn, name)(), [_VECTOR, _LABEL])
            for name in ("CrossEntropyLoss", "NLLLoss", "MultiMarginLoss")
        },
        **{
            name: (getattr(nn, name)(), [_VECTOR] * 3)
            for name in ("TripletMarginLoss", "TripletMarginWithDistanceLoss")
        },
        **{
            name: (getattr(nn, name)(), [_VECTOR] * 2)
            for name in ("CosineSimilarity", "PairwiseDistance")
        },
    }


def layers() -> Iterator[tuple[str, Any, list[str]]]:
    """Each class's name, an instance, and its inputs."""
    torch.manual_seed(0)
    special = _special()
    for name, member in sorted(vars(nn).items()):
        if inspect.isclass(member) and issubclass(member, nn.Module) and name not in _NO_LAYERS:
            if name in special:
                yield name, *special[name]
            elif name[-2:] in ("1d", "2d", "3d"):
                yield name, *_by_dimension(name)
            else:
                yield name, member(), [_TOKENS] * (1 + name.endswith("Loss"))


def main(targets: str = "") -> None:
    tally, benchmarks = Tally(), []
    for name, layer, inputs in layers():
        with tally.trying(name) as said:
            imported = import_model(layer, inputs, batch=3)
            said += [note[:90] for note in imported.notes if "training mode" in note]
            assert imported.params == imported.source_params, imported.summary
            settings = {"name": name, "batch": imported.suite.batch, "input_grad": True}
            benchmarks.append(imported.suite.benchmarks[0].model_copy(update=settings))
    tally.finish()
    if targets:
        rows = xbench.run(
            xbench.Suite(benchmarks=benchmarks), targets, quick=True, phase="step"
        ).rows
        failed = [row for row in rows if row["status"] != "ok"]
        for row in failed:
            print(row["benchmark"], row["target"], row["status"], row["message"])
        print(f"{len(rows) - len(failed)} of {len(rows)} steps are ok")


if __name__ == "__main__":
    main(*sys.argv[1:])
