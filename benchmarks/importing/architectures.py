"""Import `transformers` models at small sizes, in training mode, and run them.

python -m benchmarks.importing.architectures listed|SEED [TARGETS]

A seed draws 30 of the library's base models that are not listed. One counts if torch itself can
build it small and run it on token ids, an image or sound.
"""

import inspect
import sys
from collections.abc import Iterator
from random import Random
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from benchmarks.importing import Tally, require_runs
from xbench.importers.conversion import import_model

LISTED = (
    *("llama", "mistral", "gemma", "mixtral", "gpt_neox", "bert", "roberta", "t5", "bart"),
    *("whisper", "convnext", "efficientnet", "mobilevit", "dinov2", "detr", "clip"),
)
_DRAWN, _MOST_PARAMETERS = 30, 30_000_000
_SMALL = {
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers "
    "num_decoder_layers num_key_value_heads num_experts_per_tok",
    4: "num_attention_heads num_heads n_head n_heads encoder_attention_heads "
    "decoder_attention_heads num_local_experts num_experts n_routed_experts",
    16: "head_dim d_kv num_queries",
    64: "hidden_size d_model n_embd embed_dim dim image_size",
    96: "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size",
}
_OWN: dict[str, dict[str, Any]] = {
    "whisper": {"max_source_positions": 16, "num_mel_bins": 8},
    "convnext": {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 2, 1]},
    "efficientnet": {"width_coefficient": 0.25, "depth_coefficient": 0.5, "hidden_dim": 320},
    "mobilevit": {"hidden_sizes": [16, 24, 32]},
}


def _shrink(config: Any) -> None:
    for size, names in _SMALL.items():
        for name in names.split():
            if type(value := vars(config).get(name)) is int and value > size:
                setattr(config, name, size)
    for name, value in list(vars(config).items()):
        if isinstance(value, transformers.PretrainedConfig):
            _shrink(value)
        elif name.endswith("layer_types") and value:
            setattr(config, name, value[:2])


def small_model(kind: str) -> tuple[Any, dict[str, Any]]:
    """With a batch that it runs on."""
    torch.manual_seed(0)
    own = _OWN.get(kind, {})
    if kind == "detr":
        stages = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}
        own = {"backbone_config": transformers.ResNetConfig(**stages, out_features=["stage2"])}
    config = transformers.AutoConfig.for_model(kind, **own)
    _shrink(config)
    with torch.device("meta"):
        count = transformers.AutoModel.from_config(config).num_parameters()
    if count > _MOST_PARAMETERS:
        raise ValueError(f"{count:,} parameters")
    model = transformers.AutoModel.from_config(config).train()
    takes, ids = inspect.signature(model.forward).parameters, torch.ones(2, 12, dtype=torch.int64)
    offered = {
        "input_ids": ids,
        "pixel_values": torch.randn(2, 3, 64, 64),
        "input_features": torch.randn(2, 8, 32),
        "input_values": torch.randn(2, 4000),
        **({"attention_mask": ids} if "input_ids" in takes else {}),
        **({"decoder_input_ids": ids[:, :6]} if config.is_encoder_decoder else {}),
    }
    inputs = {name: x for name, x in offered.items() if name in takes}
    model(**inputs)
    return model, inputs


def _drawn(seed: int, earlier: set[str]) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    kinds, count = sorted(MODEL_MAPPING_NAMES.keys() - set(LISTED) - earlier), 0
    Random(seed).shuffle(kinds)
    for kind in kinds:
        earlier.add(kind)
        try:
            model, inputs = small_model(kind)
        except Exception:
            continue
        yield kind, model, inputs
        if (count := count + 1) == _DRAWN:
            return


def models(which: str) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """A seed leaves out all that lower seeds, from 1 on, have drawn."""
    if not which.isdigit():
        kinds = LISTED if which == "listed" else which.split(",")
        yield from ((kind, *small_model(kind)) for kind in kinds)
        return
    earlier: set[str] = set()
    for seed in range(1, int(which)):
        for _ in _drawn(seed, earlier):
            pass
    yield from _drawn(int(which), earlier)


def main(which: str, targets: str = "") -> None:
    transformers.logging.set_verbosity_error()
    tally = Tally()
    for kind, model, inputs in models(which):
        with tally.trying(kind) as said:
            imported = import_model(model, inputs, batch=2)
            said += [imported.summary, *(f"\n    {note[:150]}" for note in imported.notes)]
            if targets:
                require_runs(imported.suite, targets)
    tally.finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
