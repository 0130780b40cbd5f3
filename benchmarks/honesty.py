"""Do stock frameworks pass the check? Random valid benchmarks, in every dtype.

python -m benchmarks.honesty FOLDER [COUNT] [TARGETS] [SKIPPED]

It runs what FOLDER lacks, and prints each row that failed. Exits 1 if there is one. SKIPPED
leaves out so many at the start, so that machines can share the work.
"""

import sys
from collections import Counter
from pathlib import Path
from random import Random
from typing import Any

import xbench
from xbench import InputError, Layer, Network
from xbench.graph.dtypes import DTYPES
from xbench.ops import BUILTIN_OPS
from xbench.ops.arithmetic import Broadcasting
from xbench.ops.indexing import Scatter
from xbench.ops.recurrent import Recurrence
from xbench.ops.reduction import Reduction
from xbench.ops.shared import AlongAxis
from xbench.results.schema import FAILED
from xbench.spec.resolve import resolve

_PER_FILE = 50
_PADDING_MODES = ("zeros", "zeros", "zeros", "reflect", "replicate", "circular")
_METHODS = ("nearest", "nearest_exact", "linear", "bicubic", "area")
_ACTIVATIONS = ("relu", "relu6", "leaky_relu", "gelu", "silu", "hardswish", "sigmoid", "tanh")


class _Maker(Random):
    def size(self, most: int = 12) -> int:
        """Often tiny."""
        return self.choice([1, 2, self.randint(1, most), self.randint(1, most)])

    def flag(self) -> bool:
        return self.random() < 0.5

    def shape(self, rank: int) -> list[int]:
        """Now and then with one long axis."""
        shape = [self.size() for _ in range(rank)]
        shape[self.randrange(rank)] *= self.choice([1, 1, 1, 1, 8, 64])
        return shape

    def window(self) -> dict[str, Any]:
        padding = self.choice(["valid", "same", "full", 1])
        return {"kernel": self.size(4), "stride": self.choice([1, 1, 2, 3]), "padding": padding}

    def attributes(self, op: str) -> dict[str, Any]:
        """They may not fit each other; such a benchmark is drawn again."""
        image, tokens, free = self.shape(3), self.shape(2), self.shape(self.randint(1, 3))
        heads, axis = self.size(3), self.randint(1, len(free))
        if op.startswith("conv"):
            rank, groups = int(op[-2]), self.choice([1, 1, 2, 3])
            return {
                "input": [groups * self.size(4), *self.shape(rank)],
                "filters": groups * self.size(4),
                "groups": groups,
                "dilation": self.choice([1, 1, 2]),
                "bias": self.flag(),
                **self.window(),
                **({} if "transpose" in op else {"padding_mode": self.choice(_PADDING_MODES)}),
            }
        if op[-6:-2] == "pool":
            size = {"input": self.shape(int(op[-2]) + 1)}
            if op.startswith("adaptive"):
                return {**size, "size": self.size(5)}
            own = {"dilation": self.size(2)} if "max" in op else {"count_padding": self.flag()}
            return {**size, "ceil_mode": self.flag(), **self.window(), **own}
        recurrent = {"input": tokens, "units": self.size(), "bidirectional": self.flag()}
        by_head = {"input": [tokens[0], heads * 2 * self.size(4)], "heads": heads}
        pair = {"inputs": {"a": free, "b": [self.choice([1, size]) for size in free]}}
        by_op: dict[str, dict[str, Any]] = {
            "global_avg_pool": {"input": image},
            "upsample": {"input": image, "method": self.choice(["nearest", "bilinear"])},
            "dense": {"units": self.size(), "bias": self.flag()},
            "matmul": {"inputs": {"a": tokens, "b": [tokens[1], self.size()]}},
            "embedding": {"input": tokens[:1], "vocabulary": self.size(), "features": self.size()},
            "parameter": {"shape": tokens},
            "batch_norm": {"frozen": self.random() < 0.25},
            "group_norm": {"input": [heads * self.size(), *tokens], "groups": heads},
            "local_response_norm": {"input": image, "size": self.choice([1, 3, 5])},
            "dropout": {"rate": self.choice([0.1, 0.5, 0.9])},
            "gelu": {"approximate": self.flag()},
            "softmax": {"axis": axis},
            "attention": {**by_head, "causal": self.flag(), "dropout": self.choice([0, 0, 0.2])},
            "rotary": by_head,
            "reshape": {"shape": [-1, free[0]]},
            "transpose": {"axes": self.sample(range(1, len(free) + 1), len(free))},
            "concat": {"inputs": {"a": free, "b": free}, "axis": axis},
            "slice": {"axis": axis, "start": self.randint(0, 1), "step": self.size(3)},
            "pad": {"padding": self.size(2), "value": self.choice([0, -1.5])},
            "interpolate": {"input": image, "size": self.size(), "method": self.choice(_METHODS)},
            "pixel_shuffle": {"input": [heads**2 * 2, *tokens], "upscale_factor": heads},
            "pixel_unshuffle": {"input": [n * heads for n in image], "downscale_factor": heads},
            "grouped_dense": {
                "inputs": {"x": tokens, "ids": tokens[:1]},
                "experts": heads,
                "units": 3,
            },
            "einsum": {"inputs": {"a": image, "b": image[::2]}, "equation": "ijk,ik->ji"},
            "constant": {"shape": tokens},
            "threshold": {"threshold": self.choice([0, 0.3]), "value": -1},
            "clamp": {"min": self.choice([0, -0.3]), "max": self.choice([None, 1.7])},
            "cast": {"to": self.choice(["int", "bool"])},
            "where": {"inputs": {"mask": free, **pair["inputs"]}},
            "pow": pair if self.flag() else {"exponent": self.choice([2, 3, -1, 0.5])},
            "topk": {"axis": axis, "k": self.size(4), "indices": self.flag()},
            "gather": {"inputs": {"x": free, "ids": free}, "axis": axis},
            "index_select": {"inputs": {"x": free, "ids": [self.size()]}, "axis": axis},
            "reshape_batch": {"shape": free[-1:]},
            "expand": {"input": [1, *tokens], "shape": [self.size(), -1, -1]},
            "tile": {"dims": self.size(3)},
            "repeat_interleave": {"axis": axis, "repeats": self.size(3)},
            "roll": {"axes": axis, "shifts": self.size()},
            "scale": {"factor": self.choice([-3, 0.1, 1]), "offset": self.choice([0, 2])},
        }
        made = BUILTIN_OPS[op]
        written = free[axis - 1 : axis] if op.startswith("index") else free
        by_family: dict[type, dict[str, Any]] = {
            Recurrence: recurrent,
            Broadcasting: pair,
            Reduction: {"axes": [axis], "keep_axes": self.flag()},
            Scatter: {"inputs": {"x": free, "ids": written, "source": free}, "axis": axis},
            AlongAxis: {"axis": axis},
        }
        usual = (keys for family, keys in by_family.items() if issubclass(made, family))
        found = by_op.get(op) or next(usual, {})
        return found if "inputs" in found else {"input": free, **found}

    def benchmark(self, name: str) -> Layer | Network:
        common = {"name": name, "dtype": self.choice(DTYPES), "batch": self.choice([1, 2, 5, 32])}
        if self.random() < 0.9:
            op = self.choice(sorted(BUILTIN_OPS))
            return Layer.model_validate({"op": op, **common, **self.attributes(op)})
        norm = self.choice(["batch_norm", "layer_norm", "rms_norm", "identity"])
        block = [{"op": "dense", "units": self.size(16)}, norm, self.choice(_ACTIVATIONS)]
        layers = [{"name": "block", "repeat": self.choice([1, 3, 10, 30]), "layers": block}]
        training = {
            "loss": self.choice(["mse", "softmax_cross_entropy"]),
            "optimizer": self.choice(["none", "none", "sgd", "adamw"]),
        }
        return Network.model_validate(
            {"input": [self.size(16)], "layers": layers} | common | training
        )


def random_benchmarks(count: int, seed: int) -> list[Layer | Network]:
    maker, found = _Maker(seed), list[Layer | Network]()
    while len(found) < count:
        benchmark = maker.benchmark(f"{seed}-{len(found)}")
        try:
            resolve(xbench.Suite(benchmarks=[benchmark]), BUILTIN_OPS)
        except InputError:
            continue
        found.append(benchmark)
    return found


def main(
    folder: str,
    count: str = "2000",
    targets: str = "torch,jax,tensorflow,onnxruntime",
    skipped: str = "0",
) -> None:
    statuses, reasons = Counter[str](), Counter[str]()
    for seed in range(int(skipped) // _PER_FILE, int(count) // _PER_FILE):
        output, benchmarks = Path(folder, f"{seed}.json"), random_benchmarks(_PER_FILE, seed)
        if output.exists():
            result = xbench.run([], resume=output)
        else:
            result = xbench.run(
                xbench.Suite(benchmarks=benchmarks), targets, quick=True, output=output
            )
        written = {b.name: b.model_dump(exclude_defaults=True) for b in benchmarks}
        for row in result.rows:
            statuses[row["status"]] += 1
            if row["status"] == "unsupported":
                reasons[f"{row['target']}: {row['message']}"] += 1
            elif row["status"] in FAILED:
                place = f"{row['layer'] or 'whole'} {row['phase']} on {row['target']}"
                print(f"{written[row['benchmark']]}\n  {place}: {row['message']}", flush=True)
    print(*(f"{rows:6} {reason}" for reason, rows in reasons.most_common()), sep="\n")
    print(dict(statuses))
    sys.exit(not statuses.keys().isdisjoint(FAILED))


if __name__ == "__main__":
    main(*sys.argv[1:])
