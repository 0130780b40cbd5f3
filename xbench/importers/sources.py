"""Load the model that the user names: an ONNX file, or a function that returns a model."""

import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from xbench.errors import InputError
from xbench.installation import pip_install
from xbench.plugin.export import Export
from xbench.spec.user_code import made_by, named_code, names_code


def read_onnx(path: Path, export: Export) -> None:
    if missing := [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]:
        raise export.error(f"reading ONNX needs more packages; run: {pip_install(*missing)}")
    from xbench.importers.onnx_reader import read

    read(path, export)


def model_from(source: str) -> Any:
    """Call module:function or FILE.py:function, and return the model that it builds."""
    if not names_code(source):
        raise InputError(
            f"{source}: not a model; give a file that ends in .onnx, or module:function for a "
            "function that returns a torch.nn.Module"
        )
    # Standard output is for xbench's own data.
    with redirect_stdout(sys.stderr):
        return made_by(source, named_code(source))
