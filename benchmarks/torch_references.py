"""Race torch's ops against the Python references that torch ships, on torch's own sample arguments.

    python -m benchmarks.torch_references [--seed 0] [--draws 300] [--together 50]

Only pairs that torch's own comparison accepts count. Starting the workers takes most of a race's
time, so several pairs share one as the points of a sweep; `--together 1` races each directly.
"""

import argparse
import random
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import python_ref_db

import xbench

DTYPES = (torch.float32, torch.int64, torch.complex64)
REFERENCES = {info.full_name: info for info in python_ref_db}


@dataclass(frozen=True)
class Sample:
    name: str
    dtype: torch.dtype
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def functions(self) -> tuple[Any, Any]:
        """The op, and its reference."""
        return REFERENCES[self.name].torch_opinfo.op, REFERENCES[self.name].op


def op(functions: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return functions[0](*args, **kwargs)


def reference(functions: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return functions[1](*args, **kwargs)


def draw(seed: int, count: int) -> Iterator[Sample]:
    generator, names = random.Random(seed), sorted(REFERENCES)
    while count:
        name, dtype = generator.choice(names), generator.choice(DTYPES)
        info = REFERENCES[name]
        if dtype not in info.supported_dtypes("cpu"):
            continue
        torch.manual_seed(generator.randrange(2**31))
        if samples := list(info.sample_inputs("cpu", dtype)):
            sample, count = generator.choice(samples), count - 1
            yield Sample(name, dtype, (sample.input, *sample.args), dict(sample.kwargs))


def torch_accepts(sample: Sample) -> bool:
    try:
        with torch.no_grad():
            results = [
                call(sample.functions, *deepcopy((sample.args, sample.kwargs)))
                for call in (reference, op)
            ]
        torch.testing.assert_close(*results, equal_nan=True, check_stride=False)
    except Exception:
        return False
    return True


def _race(samples: Sequence[Sample]) -> xbench.Result:
    if len(samples) == 1:
        (sample,) = samples
        direct = dict(zip(("op", "reference"), sample.functions, strict=True))
        return xbench.race(direct, args=sample.args, kwargs=sample.kwargs, quick=True)
    calls = [(sample.functions, sample.args, sample.kwargs) for sample in samples]
    sweep = {"number": range(len(calls))}
    return xbench.race([op, reference], args=lambda number: calls[number], sweep=sweep, quick=True)


def outcomes(samples: Sequence[Sample]) -> list[tuple[str, str]]:
    """For each: ok, or the first other status and its message."""
    try:
        result = _race(samples)
    except Exception as error:
        if len(samples) > 1:
            half = len(samples) // 2
            return outcomes(samples[:half]) + outcomes(samples[half:])
        is_refusal = isinstance(error, xbench.InputError)
        return [("refused", str(error)) if is_refusal else ("traceback", traceback.format_exc())]
    found = dict.fromkeys((row["benchmark"] for row in result.rows), ("ok", ""))
    for row in reversed(result.rows):
        if row["status"] != "ok":
            where = f"{row['target']} {row['phase']}"
            found[row["benchmark"]] = row["status"], f"{where}: {row['message']}"
    return list(found.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--seed", 0), ("--draws", 300), ("--together", 50)):
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    samples = list(filter(torch_accepts, draw(options.seed, options.draws)))
    counts = Counter[str]()
    for start in range(0, len(samples), options.together):
        some = samples[start : start + options.together]
        for sample, (status, message) in zip(some, outcomes(some), strict=True):
            counts[status] += 1
            if status != "ok":
                print(f"{sample.name} {sample.dtype}: {status}: {message}")
    print(f"torch accepts {len(samples)} of {options.draws}. Of those: {dict(counts)}")
    print(f"{counts['ok'] / len(samples):.1%} are ok")


if __name__ == "__main__":
    main()
