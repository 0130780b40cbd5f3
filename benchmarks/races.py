"""`xbench race` on real pairs, and what it adds to a call.

python -m benchmarks.races FOLDER PART...

The parts are gpt, resnet, attention, transformers, itself and overhead.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, PIPE, Popen
from time import perf_counter
from typing import Any

import torch

import xbench
from benchmarks.porting_mistakes import contenders_of
from benchmarks.shared import XBENCH

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def _show(result: xbench.Result) -> None:
    for row in result.rows:
        figures = (
            row["seconds"],
            row["ratio"],
            row["ratio_low"],
            row["ratio_high"],
            row["check_error"],
        )
        shown = " ".join("-" if figure is None else f"{figure:.3g}" for figure in figures)
        print(row["target"], row["phase"], row["status"], shown, row["message"] or "", flush=True)
    print(f"{result['wall_seconds']:.0f} s")


def _ports(folder: Path, model: str) -> None:
    contenders, input = contenders_of(model, ["nnx", "keras@tf"])
    _show(xbench.race(contenders, input=input, batch=2, rounds=3, output=folder / f"{model}.json"))


def written_out(q: Any, k: Any, v: Any) -> Any:
    return (q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5).softmax(-1) @ v


def fused(q: Any, k: Any, v: Any) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)


def attention(folder: Path) -> None:
    inputs = dict.fromkeys("qkv", (8, 256, 64))
    _show(
        xbench.race([written_out, fused], input=inputs, batch=2, output=folder / "attention.json")
    )


def encoder() -> Any:
    from transformers import AutoModel

    return AutoModel.from_pretrained(_ENCODER)


def transformers(folder: Path) -> None:
    ids, file = torch.ones(2, 64, dtype=torch.int64), folder / "encoder.onnx"
    torch.onnx.export(encoder(), (), file, kwargs={"input_ids": ids, "attention_mask": ids.clone()})
    source = "benchmarks.races:encoder"
    contenders = {"eager": source, "compiled": f"{source}@torch:compile", "export": file}
    inputs = ["input_ids=64:int64", "attention_mask=64:int64"]
    _show(xbench.race(contenders, input=inputs, rounds=3, output=folder / "encoder.json"))


def once(x: Any, w: Any) -> Any:
    return (x @ w).tanh()


def twice(x: Any, w: Any) -> Any:
    return (once(x, w) + once(x, w)) / 2


def itself(folder: Path) -> None:
    """Each race has four intervals that should hold 1, and two that should hold 2."""
    rows = []
    for size in range(256, 576, 32):
        result = xbench.race(
            [once, once, once, twice], input=(size,), tensor=(size, size), batch=256
        )
        rows += [row for row in result.rows if row["ratio"]]
    same = [(r["ratio_low"] or 0, r["ratio_high"] or 0) for r in rows if r["target"] != "twice"]
    print(f"{sum(low <= 1 <= high for low, high in same)} of {len(same)} intervals hold 1")
    print(f"median half-width {median((high / low) ** 0.5 - 1 for low, high in same):.1%}")
    print("twice:", sorted(round(r["ratio"] or 0, 2) for r in rows if r["target"] == "twice"))


def nothing(x: Any) -> Any:
    return x


def overhead(folder: Path) -> None:
    file, sources = folder / "small.json", ("benchmarks.races:once", "benchmarks.races:twice")
    shapes = ("--input", "64", "--tensor", "64,64")
    command, start = [*XBENCH, "race", *sources, *shapes, "--output", str(file)], perf_counter()
    with Popen(command, stdout=DEVNULL, stderr=PIPE, text=True) as running:
        shown = [perf_counter() - start for line in running.stderr or () if "÷" in line]
    wall = perf_counter() - start
    verdicts = [row["verdict"] for row in xbench.load_result(file).rows if row["verdict"]]
    print(f"a first ratio after {shown[0]:.1f} s; {verdicts} after {wall:.1f} s")
    seconds = xbench.race(nothing, input=(4,), inference=True, rounds=5).rows[0]["seconds"] or 0
    print(f"a function that does nothing reads {seconds * 1e9:.0f} ns")


PARTS: dict[str, Callable[[Path], None]] = {
    "gpt": lambda folder: _ports(folder, "gpt"),
    "resnet": lambda folder: _ports(folder, "resnet"),
    **{part.__name__: part for part in (attention, transformers, itself, overhead)},
}

if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for name in sys.argv[2:]:
        print(f"== {name}", flush=True)
        PARTS[name](Path(sys.argv[1]))
