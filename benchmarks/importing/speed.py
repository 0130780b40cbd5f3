"""Race an imported model's step in torch against its source's.

python -m benchmarks.importing.speed [NAME...]

The suite runs as xbench builds it, channels-first as the source is.
"""

import sys
from typing import Any

import torch
import transformers

import xbench
from xbench.graph.phase import Phase
from xbench.importers.conversion import import_model
from xbench.lowering.backend import Backend
from xbench.lowering.case import Case
from xbench.lowering.runnable import Runnable
from xbench.ops import BUILTIN_OPS
from xbench.plugin import Settings
from xbench.plugin.discovery import Plugins
from xbench.spec.resolve import resolve

_BATCH, _ROUNDS = 2, 10
_TEXT = {"vocab_size": 8000, "num_hidden_layers": 4, "hidden_size": 512, "intermediate_size": 1536}
_IDS, _MASK = "input_ids=128:int64", "attention_mask=128:int64"
MODELS: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "llama": (
        "LlamaForCausalLM",
        {**_TEXT, "num_attention_heads": 8, "num_key_value_heads": 2},
        [_IDS],
    ),
    "bert": ("BertForSequenceClassification", {**_TEXT, "num_attention_heads": 8}, [_IDS, _MASK]),
    "convnext": (
        "ConvNextForImageClassification",
        {"depths": [1, 1, 3, 1]},
        ["pixel_values=3,128,128"],
    ),
}


class _Source(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self._names = model, names

    def forward(self, *inputs: Any) -> Any:
        return self.model(**dict(zip(self._names, inputs, strict=True))).logits


class _Imported(torch.nn.Module):  # type: ignore[misc]
    """The function that `xbench run` times, on its seeded weights."""

    def __init__(self, suite: xbench.Suite) -> None:
        super().__init__()
        case, backend = (
            Case(resolve(suite, BUILTIN_OPS)[0][0].graph, Phase.STEP),
            Backend.load("torch", Plugins()),
        )
        runnable = Runnable(
            case, backend.adapter_class(Settings("eager", layout="channels_first")), backend.kernels
        )
        program = runnable._program
        self.weights = torch.nn.ParameterList(program.variables)
        self._code, self._function = runnable.code, None
        self._constants = program.fixed[len(case.graph.inputs) :]

    def forward(self, *inputs: Any) -> Any:
        self._function = self._function or self._code.function()  # type: ignore[assignment]
        return self._function(tuple(self.weights), (*inputs, *self._constants), ())[0]  # type: ignore[misc]


def main(*names: str) -> None:
    for name in names or MODELS:
        kind, sizes, inputs = MODELS[name]
        made = getattr(transformers, kind)
        model = made(made.config_class(**sizes))
        imported = import_model(model, inputs, _BATCH)
        source = _Source(model, [text.partition("=")[0] for text in inputs])
        # The import has proven them equal, and their weights differ.
        result = xbench.race(
            {"source": source, "imported": _Imported(imported.suite)},
            input=[text.partition("=")[2] for text in inputs],
            batch=_BATCH,
            rounds=_ROUNDS,
            unchecked=True,
        )
        for row in result.rows:
            interval = [round(row[key] or 0, 2) for key in ("ratio", "ratio_low", "ratio_high")]
            print(
                name,
                row["target"],
                row["phase"],
                row["seconds"],
                interval,
                row["message"] or "",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
