"""Results of other shapes, made from the stored one. Their times are made up."""

import json
from copy import deepcopy

from tests.support import DATA
from xbench.stats.intervals import estimate, verdict
from xbench.stats.rounds import paired_logs, robust_logs

STORED = DATA / "result-v1.json"
HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "[red]",
    "$x$",
    r"$\frac{$",
    "a|b",
    '"><img src=x>',
    "{{ 7*7 }} &amp;",
    "_hidden",
    "#0072b2",
    "卷积层",
    "свёртка",
]


def stored():
    return json.loads(STORED.read_text())


def saved(document, path):
    path.write_text(json.dumps(document))
    return path


def find(document, layer, phase, target):
    wanted = (layer, phase, target)
    return next(r for r in document["rows"] if (r["layer"], r["phase"], r["target"]) == wanted)


def set_samples(row, samples, baseline=None):
    time = estimate(robust_logs(samples))
    row.update(samples=samples, seconds=time.value, seconds_low=time.low, seconds_high=time.high)
    if baseline:
        ratio = estimate(paired_logs(samples, baseline["samples"]))
        row.update(ratio=ratio.value, ratio_low=ratio.low, ratio_high=ratio.high)
        row.update(verdict=verdict(ratio))


def fail(row, status="mismatch", message="the output is wrong"):
    empty = [key for key in row if key.startswith(("seconds", "ratio", "verdict", "peak"))]
    row.update(dict.fromkeys(empty), status=status, message=message, samples=[])
    row.update(compile_seconds=None, break_even_calls=None, flops_per_second=None)


def with_paths(paths):
    """A network whose layers are the stored ones in turn, under these paths."""
    document = stored()
    benchmark = document["suite"]["benchmarks"][0]
    old, rows = benchmark["layers"], []
    benchmark["layers"], benchmark["graph"]["nodes"] = [], [{"path": list(p)} for p in paths]
    for index, path in enumerate(paths):
        layer, name = old[index % len(old)], "/".join(path)
        benchmark["layers"].append({**layer, "name": name})
        rows += [
            {**row, "layer": name} for row in document["rows"] if row["layer"] == layer["name"]
        ]
    document["rows"] = rows + [row for row in document["rows"] if row["layer"] is None]
    return document


def deep():
    """175 layers, three levels deep."""
    names = [layer["name"] for layer in stored()["suite"]["benchmarks"][0]["layers"]]
    return with_paths(
        [(f"stage{i // 35}", f"bottleneck{i // 7 % 5}", names[i % 15]) for i in range(175)]
    )


def many_networks(count):
    document = stored()
    (network,), names = document["suite"]["benchmarks"], [f"net{i}" for i in range(count)]
    document["suite"]["benchmarks"] = [{**network, "name": name, "family": name} for name in names]
    document["rows"] = [{**row, "benchmark": name} for name in names for row in document["rows"]]
    return document


def hostile():
    document = with_paths([(name,) for name in HOSTILE])
    names = {"torch": "_$a$<b>", "jax": "</style>図"}
    for record, key in [(t, "id") for t in document["targets"]] + [
        (row, "target") for row in document["rows"]
    ]:
        record[key] = names[record[key]]
    document["suite"]["name"] = "</title><script>alert(2)</script>"
    document["command"] = "xbench run '</pre><script>alert(3)</script>' \x1b[31m"
    document["warnings"] = ["<img src=x onerror=alert(4)> $y$ \ufffe"]
    fail(document["rows"][3], "error", "<iframe src=x> $\\oops$")
    return document


def swept(points, key="batch"):
    """A Layer sweep. `points` maps each value to the seconds of the two targets."""
    document = stored()
    network, pair = document["suite"]["benchmarks"][0], document["rows"][:2]
    document["suite"]["benchmarks"], document["rows"] = [], []
    for value, times in points.items():
        name, sweep = f"wide[{key}={value}]", {key: value}
        own = {"layers": [{**network["layers"][0], "name": name}], "is_network": False}
        own |= {"graph": {"nodes": [{"path": [name]}]}, "family": "wide", "sweep": sweep}
        document["suite"]["benchmarks"].append({**network, **own, "name": name})
        base, rival = ({**row, "benchmark": name, "layer": name, "sweep": sweep} for row in pair)
        set_samples(base, [[times[0] * noise] for noise in (1, 1.01, 0.99, 1)])
        set_samples(rival, [[times[1] * noise] for noise in (0.96, 1.04, 1.04, 0.96)], base)
        document["rows"] += [base, rival]
    return document


def runtimes():
    """A race of three targets, of which the fastest is quantized."""
    document = stored()
    whole, first = find(document, None, "forward", "torch"), document["targets"][0]
    document["suite"]["benchmarks"][0].update(layers=[], graph={"nodes": []}, train=False)
    document["targets"], document["rows"], document["warnings"] = [], [], []
    lowered = {"precision": "int8", "quantization_error": 0.031, "top1_agreement": 0.94}
    for spec, seconds, slowest, fields in [
        ("torch", 0.01, 1.2, {}),
        ("onnxruntime", 0.005, 0.012, {"model_bytes": 47e6}),
        ("openvino:quantize=int8", 0.0008, 0.0009, {"model_bytes": 12e6, **lowered}),
    ]:
        name = f"build@{spec}"
        document["targets"].append({**first, "id": name, "framework": spec.partition(":")[0]})
        row = {**whole, "target": name, "precision": "float32", "flags": [], **fields}
        baseline = next(iter(document["rows"]), None)
        set_samples(row, [[seconds * noise] for noise in (1, 1.01, 0.99, 1)], baseline)
        row |= {"calls_per_second": 1 / seconds, "p50_seconds": seconds, "p99_seconds": slowest}
        row |= {"latencies": [[seconds, 9], [slowest, 1]], "rough_percentiles": ["p99"]}
        document["rows"].append(row)
    return document


def later(document, day, factor=1.0):
    document = deepcopy(document)
    document["created"] = f"2027-01-{day:02}T00:00:00+00:00"
    for row in document["rows"]:
        if row["samples"]:
            set_samples(row, [[sample * factor for sample in one] for one in row["samples"]])
    return document
