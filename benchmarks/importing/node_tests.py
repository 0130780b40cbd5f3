"""Import ONNX's node tests on float tensors.

python -m benchmarks.importing.node_tests WHEEL [PATTERN]

WHEEL is what `pip download --no-deps onnx==1.22.0` gives; later wheels leave the tests out. An
input that gives a setting is fixed at the test's value, as with --constant.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import onnx
from onnx import TensorProto, numpy_helper

from benchmarks.importing import Tally
from xbench.errors import InputError
from xbench.importers.conversion import import_source

_FLOATS = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16}
_BESIDE_FLOATS = {TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL}
_LEFT_OUT = re.compile(
    "If|Loop|Scan|Sequence.*|.*Sequence|Optional.*|Random.*|Bernoulli|Multinomial"
)


def _counts(graph: Any, name: str) -> bool:
    given, made = (
        {v.type.tensor_type.elem_type for v in side} for side in (graph.input, graph.output)
    )
    ops = {node.op_type for node in graph.node} - {"ReverseSequence"}
    random = name.startswith("test_training_dropout") and "zero_ratio" not in name
    on_floats = bool(given & _FLOATS) and given | made <= _FLOATS | _BESIDE_FLOATS
    return on_floats and not random and not any(map(_LEFT_OUT.fullmatch, ops))


def _tests(wheel: str, folder: str, pattern: str) -> Iterator[tuple[Path, Any]]:
    with ZipFile(wheel) as archive:
        archive.extractall(folder, [n for n in archive.namelist() if "/data/node/" in n])
    for path in sorted(Path(folder).glob(f"onnx/backend/test/data/node/*{pattern}*/model.onnx")):
        if _counts(graph := onnx.load(path).graph, path.parent.name):
            yield path, graph


def _imported(path: Path, graph: Any) -> None:
    try:
        import_source(path)
    except InputError as error:
        if not (needed := re.findall(r"--constant (\S+)=VALUES", str(error))):
            raise
        files = {
            v.name: path.parent / f"test_data_set_0/input_{n}.pb" for n, v in enumerate(graph.input)
        }
        values = {name: numpy_helper.to_array(onnx.load_tensor(files[name])) for name in needed}
        import_source(path, constant=values)


def main(wheel: str, pattern: str = "") -> None:
    tally, left = Tally(), Counter[str]()
    with TemporaryDirectory() as folder:
        for path, graph in _tests(wheel, folder, pattern):
            op = graph.node[0].op_type if len(graph.node) == 1 else "expanded"
            left[op] += 1
            with tally.trying(path.parent.name):
                _imported(path, graph)
                left[op] -= 1
    print("left:", dict((+left).most_common()))
    tally.finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
