"""The time and memory that `xbench import` takes for a Llama of 1.1 billion parameters.

python -m benchmarks.importing.billion FOLDER
"""

import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.shared import XBENCH

_PARAMETERS = 1_100_048_384


def _llama(dtype: str) -> Any:
    import transformers

    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=32, num_key_value_heads=4)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)


def float32() -> Any:
    return _llama("float32")


def bfloat16() -> Any:
    return _llama("bfloat16")


def main(folder: str) -> None:
    for dtype, item_bytes in (("float32", 4), ("bfloat16", 2)):
        arguments = [f"{__spec__.name}:{dtype}", "--input", "input_ids=32:int64"]
        start, output = perf_counter(), Path(folder, f"{dtype}.yaml")
        process = subprocess.Popen([*XBENCH, "import", *arguments, "--output", output])
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024
        times = peak / (_PARAMETERS * item_bytes)
        print(f"{dtype}: {perf_counter() - start:.0f} s, {peak / 1e9:.1f} GB, {times:.2f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
