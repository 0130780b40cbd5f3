"""Three models that people ship, and real inputs for them."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download

from benchmarks.ports.in_torch import ResNet

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_SIDE, _TOKENS, _SAMPLES = 224, 128, 128
# From timm's names for ResNet-18's weights to those of the port.
_NAMES = {r"^conv1": "conv", r"^bn1": "bn", "downsample": "shortcut"}


def resnet18() -> Any:
    """With timm's published weights."""
    from safetensors.torch import load_file

    weights = {}
    for name, tensor in load_file(
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    ).items():
        for pattern, own in _NAMES.items():
            name = re.sub(pattern, own, name)
        name = re.sub(r"layer(\d)\.(\d)", lambda m: f"blocks.{2 * int(m[1]) - 2 + int(m[2])}", name)
        weights[name] = tensor
    model = ResNet()
    model.load_state_dict(weights)
    return model.eval()


def mobilenet_v2() -> Any:
    """With random weights. Its norms get real statistics, or its output would be constant."""
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    model = MobileNetV2ForImageClassification(MobileNetV2Config(num_labels=1000, tf_padding=False))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            # A bias keeps most units on, as training does. Without it the network is chaotic.
            module.momentum = 1.0
            torch.nn.init.ones_(module.bias)
    with torch.no_grad():
        model.train()(torch.from_numpy(photos(4)))
    return model.eval()


def minilm() -> Any:
    from transformers import AutoModel

    return AutoModel.from_pretrained(_ENCODER)


def photos(count: int = _SAMPLES) -> Any:
    """Crops of the two photographs that scikit-learn ships, normalized as for ImageNet."""
    from sklearn.datasets import load_sample_images

    images, random, crops = load_sample_images().images, np.random.default_rng(0), []
    for number in range(count):
        image = images[number % 2]
        top, left = (random.integers(size - _SIDE) for size in image.shape[:2])
        crops.append(image[top : top + _SIDE, left : left + _SIDE] / 255)
    normalized = (np.stack(crops) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(normalized.transpose(0, 3, 1, 2), np.float32)


def paragraphs() -> dict[str, Any]:
    """Lines of xbench's manual, as the encoder's tokens."""
    from transformers import AutoTokenizer

    pages = sorted(Path(__file__).parents[2].glob("docs/**/*.md"))
    lines = [line for page in pages for line in page.read_text().splitlines() if len(line) > 120]
    tokens = AutoTokenizer.from_pretrained(_ENCODER)(
        lines[:_SAMPLES], padding="max_length", truncation=True, max_length=_TOKENS
    )
    return {name: np.array(tokens[name]) for name in ("input_ids", "attention_mask")}


def data_for(name: str, folder: Path) -> Path:
    file = folder / f"{name}.npz"
    np.savez(file, **(paragraphs() if name == "minilm" else {"x": photos()}))
    return file
