"""Hold each run-time's figure against a loop from its own docs, and against `benchmark_app`.

python -m benchmarks.runtimes.by_hand FOLDER

ResNet-18 is exported once. Then xbench's race of those files alternates with the other programs.
"""

import os
import re
import sys
from pathlib import Path
from pkgutil import resolve_name
from statistics import median

import torch

import xbench
from benchmarks.runtimes.models import resnet18
from benchmarks.shared import output_of
from xbench.plugin import Conversion

_PAIRS = 3
_SUFFIXES = {"onnxruntime": "onnx", "openvino": "xml", "executorch": "pte", "litert": "tflite"}
_SET_UP = {
    "onnxruntime": """
import onnxruntime
session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
name = session.get_inputs()[0].name
call = lambda: session.run(None, {name: x})
""",
    "openvino": """
import openvino
compiled = openvino.Core().compile_model(file, "CPU")
call = lambda: compiled(x)
""",
    "executorch": """
import torch
from executorch.runtime import Runtime
method, tensor = Runtime.get().load_program(file).load_method("forward"), torch.from_numpy(x)
call = lambda: method.execute([tensor])
""",
    "litert": """
from ai_edge_litert.interpreter import Interpreter
run = Interpreter(file, num_threads=os.cpu_count()).get_signature_runner()
call = lambda: run(args_0=x)
""",
}
_PROGRAM = """
import os, statistics, sys, time
import numpy as np
file, x = sys.argv[1], np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
{set_up}
times, end = [], time.perf_counter() + 1.5
while time.perf_counter() < end:
    start = time.perf_counter()
    call()
    times.append(time.perf_counter() - start)
print(statistics.median(times[3:]))
"""


def exported(folder: Path) -> dict[str, Path]:
    files = {name: folder / f"resnet18.{suffix}" for name, suffix in _SUFFIXES.items()}
    model, inputs = resnet18().requires_grad_(False), (torch.randn(1, 3, 224, 224),)
    for name, file in files.items():
        if not file.exists():
            export = resolve_name(f"xbench_{name}.converters:from_torch")
            export(Conversion(model=model, inputs=inputs, output=file))
    return files


def latency_ratios(files: dict[str, Path]) -> dict[str, list[float]]:
    ratios: dict[str, list[float]] = {name: [] for name in files}
    for _ in range(_PAIRS):
        for row in xbench.race(files, rounds=4).rows:
            name = row["target"]
            program = _PROGRAM.format(set_up=_SET_UP[name])
            by_hand = float(output_of(sys.executable, "-c", program, files[name]))
            ratios[name].append((row["seconds"] or 0.0) / by_hand)
    return ratios


def throughput_ratios(file: Path) -> list[float]:
    tool, ratios = Path(sys.executable).with_name("benchmark_app"), []
    for _ in range(_PAIRS):
        printed = output_of(tool, "-m", file, "-hint", "throughput", "-t", "3")
        requests = re.findall(r"(\d+) inference requests", printed)[0]
        theirs = float(re.findall(r"Throughput:\s+([\d.]+)", printed)[0])
        (row,) = xbench.race(file, concurrency=requests, rounds=4).rows
        ratios.append((row["calls_per_second"] or 0.0) / theirs)
    return ratios


def main(folder: Path) -> None:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    folder.mkdir(parents=True, exist_ok=True)
    files = exported(folder)
    found = {**latency_ratios(files), "benchmark_app": throughput_ratios(files["openvino"])}
    for name, ratios in found.items():
        print(f"xbench ÷ {name}: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
