"""Import real models, prove each translation, and compare the counts of parameters.

    python -m benchmarks.importing.published [MODEL...] [--run] [--batch 2] [--output FOLDER]

The transformers models are loaded by name from Hugging Face. The others ship inside the onnx
package. With --run, each suite also runs on all three frameworks, as with --quick.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import xbench
from xbench.importers.conversion import Imported, import_model, import_source

TRANSFORMERS = {
    "resnet-50": ("microsoft/resnet-50", "AutoModelForImageClassification", "3,224,224"),
    "vit-base": ("google/vit-base-patch16-224", "AutoModelForImageClassification", "3,224,224"),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM", "128:int64"),
}
LIGHT = (
    *("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50"),
    *("shufflenet", "squeezenet", "vgg19", "zfnet512"),
)
FRAMEWORKS = ("torch", "jax", "tensorflow")


def from_transformers(name: str) -> tuple[Imported, int]:
    """With the count of parameters, taken apart from the importer's."""
    import transformers

    repository, loader, shape = TRANSFORMERS[name]
    model = getattr(transformers, loader).from_pretrained(repository)
    return import_model(model, shape), sum(weight.numel() for weight in model.parameters())


def from_onnx(name: str) -> tuple[Imported, int]:
    import onnx

    path = Path(onnx.__file__).parent / "backend/test/data/light" / f"light_{name}.onnx"
    graph = onnx.load(path).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    sizes = {name: array.size for name, array in stored.items() if array.dtype.kind == "f"}
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            sizes[node.output[0]] = int(stored[node.input[0]].prod())
    # Running statistics are not parameters.
    read = {
        name
        for node in graph.node
        for name in node.input[: 3 if node.op_type == "BatchNormalization" else None]
    }
    return import_source(path), sum(size for name, size in sizes.items() if name in read)


def measure(name: str, arguments: argparse.Namespace) -> tuple[list[str], bool]:
    imported, params = (from_transformers if name in TRANSFORMERS else from_onnx)(name)
    if arguments.output:
        arguments.output.mkdir(parents=True, exist_ok=True)
        (arguments.output / f"{name}.yaml").write_text(imported.text, encoding="utf-8")
    proof = imported.proof
    cells = [f"{imported.layers:,}", f"{imported.params:,}", f"{params:,}"]
    cells += [f"{proof.output_error:.1e}", f"{proof.worst_error:.1e}"]
    passed = imported.params == params
    if arguments.run:
        rows = xbench.run(imported.suite, FRAMEWORKS, quick=True, batch=arguments.batch).rows
        for framework in FRAMEWORKS:
            statuses = Counter(row["status"] for row in rows if row["target"] == framework)
            cells.append(", ".join(f"{count} {status}" for status, count in statuses.items()))
            passed &= list(statuses) == ["ok"]
    return cells, passed


def main() -> int:
    known = [*TRANSFORMERS, *LIGHT]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--run", action="store_true", help="also run each on all frameworks")
    parser.add_argument("--batch", type=int, default=1, help="the batch of those runs")
    parser.add_argument("--output", type=Path, help="a folder to save the suites in")
    arguments = parser.parse_args()
    for name in set(arguments.models) - set(known):
        parser.error(f"unknown model {name!r}; choose from {', '.join(known)}")

    header = ["model", "layers", "parameters", "in the source", "output error", "worst error"]
    header += FRAMEWORKS if arguments.run else []
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    failed = []
    for name in arguments.models or known:
        try:
            cells, passed = measure(name, arguments)
        except xbench.InputError as error:
            cells, passed = [str(error)], False
        print(f"| {' | '.join([name, *cells])} |", flush=True)
        failed += [] if passed else [name]
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
