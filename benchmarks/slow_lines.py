"""Does `explain` find a slow line in a published model, and does `tune` find a real gain?

python -m benchmarks.slow_lines FOLDER explain [MODEL...]
python -m benchmarks.slow_lines FOLDER tune MODEL...

The models are bert, llama and convnext from transformers, and resnet from jax-resnet, which is
installed into FOLDER. Each slowdown is one more statement in a copy of one of a model's methods.
"""

import inspect
import os
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from statistics import median

import xbench
from benchmarks.shared import XBENCH, output_of, seconds_of
from xbench.report.numbers import ratio_text
from xbench.report.tuning import gain
from xbench.report.view import View
from xbench.results.storage import read_document

_MARK = "  # planted"
_TORCH_HELPERS = f"""
import torch
from torch.utils.checkpoint import checkpoint

class SortsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient + 0 * gradient.sort(-1).values{_MARK} 3
"""
_JAX_HELPERS = f"""
import jax

@jax.custom_vjp
def sorts_in_backward(x):
    return x

def _backward(saved, gradient):
    return (gradient + 0 * jax.numpy.sort(gradient),){_MARK} 2

sorts_in_backward.defvjp(lambda x: (x, None), _backward)
"""


@dataclass(frozen=True)
class Plant:
    owner: str
    # It goes before the method's first line that starts with `before`.
    statement: str
    before: str = "return"
    in_backward: bool = False


@dataclass(frozen=True)
class Published:
    module: str
    # An expression that makes the model.
    build: str
    shape: tuple[int, ...]
    plants: tuple[Plant, ...]
    ids: bool = False

    @property
    def is_flax(self) -> bool:
        return self.module.startswith("jax")

    @property
    def options(self) -> list[str]:
        shape = ",".join(map(str, self.shape[1:])) + ":int64" * self.ids
        return ["--input", shape, "--batch", str(self.shape[0])]


_SIZES = "vocab_size=1000, hidden_size=128, num_hidden_layers=2, num_attention_heads=4"
_H = "hidden_states"
MODELS = {
    "bert": Published(
        "transformers.models.bert.modeling_bert",
        f"BertModel(BertConfig({_SIZES}, intermediate_size=512))",
        (8, 64),
        (
            Plant(
                "BertIntermediate",
                f"{_H} = torch.stack([r * 1 for r in {_H}.flatten(0, 1)]).view_as({_H})",
            ),
            Plant("BertIntermediate", f"{_H} = {_H}.double().neg().neg().to({_H}.dtype)"),
            Plant("BertSelfOutput", f"{_H} = SortsInBackward.apply({_H})", in_backward=True),
        ),
        ids=True,
    ),
    "llama": Published(
        "transformers.models.llama.modeling_llama",
        f"LlamaModel(LlamaConfig({_SIZES}, intermediate_size=512, use_cache=False))",
        (8, 64),
        (
            Plant("LlamaRMSNorm", f"max(row.max().item() for row in {_H}.detach().flatten(0, 1))"),
            Plant("LlamaMLP", "[self.up_proj(x) for _ in range(4)]"),
            Plant(
                "LlamaMLP",
                "return checkpoint(PUBLISHED, self, x, use_reentrant=False)",
                before="down_proj",
                in_backward=True,
            ),
        ),
        ids=True,
    ),
    "convnext": Published(
        "transformers.models.convnext.modeling_convnext",
        "ConvNextModel(ConvNextConfig(hidden_sizes=[32, 64, 128, 256], depths=[1, 1, 1, 1]))",
        (16, 3, 64, 64),
        (
            Plant(
                "ConvNextLayer",
                "features = features.transpose(0, 3).contiguous().transpose(0, 3).contiguous()",
                before="features = self.pwconv2",
            ),
            Plant(
                "ConvNextLayer",
                "features = torch.stack([features[n] for n in range(len(features))])",
                before="features = self.pwconv2",
                in_backward=True,
            ),
            Plant("ConvNextLayer", "features = features + 0 * features.sort(1).values"),
        ),
    ),
    "resnet": Published(
        "jax_resnet.resnet",
        "ResNet18(n_classes=10, stage_sizes=[1, 1], hidden_sizes=[64, 64], conv_block_cls={block})",
        (8, 32, 32, 3),
        (
            Plant("ConvBlock", "x = x + 0 * jax.numpy.sort(x)"),
            Plant("ConvBlock", "x = sorts_in_backward(x)", in_backward=True),
            Plant("ConvBlock", "x = x + 0 * sum(jax.numpy.sin(x + n) for n in range(24))"),
        ),
    ),
}


def _planted(model: Published, plant: Plant, number: int) -> str:
    """A function that builds the model with that slowdown."""
    owner = resolve_name(f"{model.module}:{plant.owner}")
    method = owner.__call__ if model.is_flax else owner.forward
    lines = textwrap.dedent(inspect.getsource(method)).splitlines()
    index = next(n for n, line in enumerate(lines) if line.strip().startswith(plant.before))
    has_own_line = "backward" not in plant.statement.lower()
    lines.insert(index, f"    {plant.statement}" + f"{_MARK} {number}" * has_own_line)
    if model.is_flax:
        body = ["class ConvBlock(PublishedBlock):", *(f"    {line}" for line in lines)]
    else:
        body = [f"PUBLISHED = {plant.owner}.forward", *lines, f"{plant.owner}.forward = forward"]
    body.append(f"return {model.build.format(block='ConvBlock')}")
    return f"def planted_{number}():\n" + textwrap.indent("\n".join(body), "    ")


def source_of(folder: Path, name: str) -> Path:
    model, file = MODELS[name], folder / f"{name}_planted.py"
    if model.is_flax:
        packages = folder / "site-packages"
        install = [
            "install",
            "--no-deps",
            "--upgrade",
            "--target",
            str(packages),
            "jax-resnet==0.0.4",
        ]
        output_of(sys.executable, "-m", "pip", *install)
        sys.path.append(str(packages))
        os.environ["PYTHONPATH"] = str(packages)
    parts = [
        f"import {model.module} as published",
        "globals().update({k: v for k, v in vars(published).items() if k[:2] != '__'})",
        _JAX_HELPERS + "PublishedBlock = ConvBlock" if model.is_flax else _TORCH_HELPERS,
        f"def build():\n    return {model.build.format(block='ConvBlock')}",
        *(_planted(model, plant, number) for number, plant in enumerate(model.plants, 1)),
    ]
    file.write_text("\n\n".join(parts) + "\n")
    return file


def explain(folder: Path, name: str) -> None:
    model, file, result = MODELS[name], source_of(folder, name), folder / f"{name}.json"
    contenders = [
        f"{file}:{one}" for one in ("build", "build", "planted_1", "planted_2", "planted_3")
    ]
    options = [*model.options, "--phase", "step", "--rounds", "4", "--output", str(result)]
    output_of(*XBENCH, "race", *contenders, *options)
    seconds = seconds_of(*XBENCH, "explain", result, "--output", result)
    print(f"{name}: five contenders were explained in {seconds:.0f} s")
    rows, text = xbench.load_result(result).rows, file.read_text().splitlines()
    for number, row in enumerate(rows[1:]):
        causes = [(one["file"], one["line"]) for one in row["findings"] or () if one["cause"]]
        marked = [n for n, line in enumerate(text, 1) if line.endswith(f"{_MARK} {number}")]
        ranks = [
            n for n, (path, line) in enumerate(causes, 1) if path == str(file) and line in marked
        ]
        found = f"planted line at place {ranks[0] if ranks else None} of {len(causes)}"
        what = found if number else f"{len(causes)} causes against itself"
        kind = " (backward)" if number and model.plants[number - 1].in_backward else ""
        lines = row["lines"] or []
        total = sum(line["seconds"] for line in lines) / (row["seconds"] or 1)
        dispatch = sum(
            k["seconds"] for x in lines for k in x["kernels"] if k["name"] == "(dispatch)"
        )
        print(
            f"  {row['target']}{kind}, ratio {row['ratio']:.2f}: {what}; "
            f"lines ÷ row = {total:.2f}, of which dispatch {dispatch / (row['seconds'] or 1):.2f}",
            flush=True,
        )


_PLAIN_TORCH = """
import statistics, time, torch
from {module} import build
model, shape = build(), {shape}
input_ids, pixel_values = torch.randint(1000, shape), torch.randn(shape)
{lines}
def step():
    outputs = [y for y in model({input}).values() if torch.is_tensor(y)]
    model.zero_grad()
    torch.autograd.backward(outputs, [torch.ones_like(y) for y in outputs])
"""
_PLAIN_FLAX = """
{lines}
import statistics, time, jax
from {module} import build
model, x = build(), jax.random.normal(jax.random.key(0), {shape})
variables = model.init(jax.random.key(0), x)
def loss(params, x):
    return model.apply({{**variables, "params": params}}, x, mutable=["batch_stats"])[0].sum()
gradient = jax.jit(jax.grad(loss))
def step():
    jax.block_until_ready(gradient(variables["params"], x))
"""
_PLAIN_LOOP = """
step()
times, end = [], time.perf_counter() + 2
while time.perf_counter() < end:
    start = time.perf_counter()
    step()
    times.append(time.perf_counter() - start)
print(statistics.median(times))
"""


def tune(folder: Path, name: str) -> None:
    model, file, result = MODELS[name], source_of(folder, name), folder / f"{name}-tuned.json"
    seconds = seconds_of(*XBENCH, "tune", f"{file}:build", *model.options, "--output", result)
    view = View(read_document(result))
    lines, ratio = (
        view.targets["build-tuned"]["tuning"].get("program", []),
        gain(view, "build-tuned"),
    )
    print(f"{name}, in {seconds:.0f} s: {ratio and ratio_text(ratio)} of its time, by {lines}")

    def plain_seconds(pasted: list[str]) -> float:
        script = (_PLAIN_FLAX if model.is_flax else _PLAIN_TORCH).format(
            module=file.stem,
            shape=model.shape,
            lines="\n".join(pasted),
            input="input_ids" if model.ids else "pixel_values",
        )
        return float(output_of(sys.executable, "-c", script + _PLAIN_LOOP, folder=folder))

    if lines:
        ratios = [plain_seconds(lines) / plain_seconds([]) for _ in range(3)]
        print(f"  in a plain script: {median(ratios):.2f}, the median of three pairs")


def main(folder: str, part: str, *names: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names or MODELS:
        {"explain": explain, "tune": tune}[part](Path(folder).resolve(), name)


if __name__ == "__main__":
    main(*sys.argv[1:])
