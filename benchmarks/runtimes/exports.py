"""Race published models on every run-time, plain and in int8.

python -m benchmarks.runtimes.exports FOLDER all [MODEL...]
python -m benchmarks.runtimes.exports FOLDER cost

`all` prints each row's status and error. `cost` times ResNet-18 on torch and three run-times.
"""

import subprocess
import sys
from pathlib import Path

import xbench
from benchmarks.runtimes.models import data_for
from benchmarks.shared import XBENCH, seconds_of

RUNTIMES = ("onnxruntime", "openvino", "executorch", "litert")
_MODELS = ("resnet18", "mobilenet_v2", "minilm")
_SOURCE = "benchmarks.runtimes.models"


def every_runtime(folder: Path, *names: str) -> None:
    targets = ["torch", *(name + end for name in RUNTIMES for end in ("", ":quantize=int8"))]
    for name in names or _MODELS:
        output = folder / f"{name}.json"
        options = ["--data", str(data_for(name, folder)), "--batch", "1", "--output", str(output)]
        command = [*XBENCH, "race", f"{_SOURCE}:{name}", "--framework", ",".join(targets), *options]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        result = xbench.load_result(output)
        print(f"{name}, in {result['wall_seconds']:.0f} s")
        for row in result.rows:
            error = row["quantization_error"] or row["precision_error"] or row["check_error"]
            facts = [row["ratio"], error, row["top1_agreement"]]
            figures = " ".join(f"{value:.2g}" if value else "-" for value in facts)
            print(
                " ", row["target"], row["status"], row["precision"], figures, row["message"] or ""
            )


def cost(folder: Path) -> None:
    targets = ",".join(["torch", *RUNTIMES[:3]])
    options = ["--input", "3,224,224", "--framework", targets, "--output", f"{folder}/cost.json"]
    seconds = seconds_of(*XBENCH, "race", f"{_SOURCE}:resnet18", *options)
    print(f"{targets}: {seconds:.0f} s")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    if sys.argv[2] == "cost":
        cost(Path(sys.argv[1]))
    else:
        every_runtime(Path(sys.argv[1]), *sys.argv[3:])
