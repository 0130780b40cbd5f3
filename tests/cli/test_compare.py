"""`xbench compare`, on edited copies of a real result."""

import json
import re
import sys

import numpy as np
import pytest

import xbench
from tests.support import DATA, assert_refused, xbench_command
from xbench.cli import main

REAL = DATA / "result-v1.json"
GATE = ("--fail-above", "10%")


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    """Runs the command in this process. A result may be given as a dict."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        words = []
        for name, argument in zip(("old.json", "new.json"), arguments, strict=False):
            if isinstance(argument, dict):
                (tmp_path / name).write_text(json.dumps(argument))
            words.append(name if isinstance(argument, dict) else str(argument))
        monkeypatch.setattr(sys, "argv", ["xbench", "compare", *words, *map(str, arguments[2:])])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return type("Finished", (), {"returncode": stop.value.code, "stdout": out, "stderr": err})

    return run


def quiet_run(seed, rounds=8):
    """The real result's rows, as a machine with 2% of noise would time them on both targets."""
    document, random = json.loads(REAL.read_text()), np.random.default_rng(seed)
    times = {}
    for row in document["rows"]:
        seconds = times.setdefault((row["layer"], row["phase"]), row["seconds"])
        row["samples"] = (seconds * np.exp(random.normal(0, 0.02, (rounds, 1)))).tolist()
        row.update(seconds=seconds, seconds_low=None, seconds_high=None, pilot_rounds=None)
    document["probe"] = {
        piece: np.exp(random.normal(-8, 0.02, rounds)).tolist() for piece in document["probe"]
    }
    return document


@pytest.fixture
def old():
    return quiet_run(1)


@pytest.fixture
def new():
    return quiet_run(2)


def rows_of(document, **fields):
    return [row for row in document["rows"] if fields.items() <= row.items()]


def slow_down(document, factor, **fields):
    for row in rows_of(document, **fields):
        row["seconds"] *= factor
        row["samples"] = (factor * np.array(row["samples"])).tolist()


def slow_spell(document, rounds, **fields):
    """A neighbour halves the machine's speed in those rounds of some rows, and no others."""
    for row in document["rows"]:
        row.setdefault("probe_seconds", [4e-5] * len(row["samples"]))
    for row in rows_of(document, **fields):
        for number in rounds:
            row["samples"][number] = [2 * seconds for seconds in row["samples"][number]]
            row["probe_seconds"][number] *= 2


@pytest.mark.parametrize(
    ("rounds", "fields"), [(range(5), {}), (range(8), {"layer": "fc2"})], ids=["some", "all"]
)
def test_a_slow_spell_of_the_machine_neither_fails_the_gate_nor_hides_a_slowdown(
    compare, old, new, rounds, fields
):
    slow_spell(old, [])
    slow_spell(new, rounds, **fields)
    assert compare(old, new, *GATE).returncode == 0
    slow_down(old, 1.3, phase="step")
    assert compare(new, old, *GATE).returncode == 3


def test_a_whole_that_met_only_a_slow_spell_cannot_be_judged(compare, old, new):
    slow_spell(old, range(8), phase="step")
    slow_spell(new, [])
    slow_down(new, 1.5, phase="step")
    assert compare(old, new, *GATE).returncode == 4


def slow_machine(document, factor):
    slow_down(document, factor)
    document["probe"] = {k: [factor * s for s in v] for k, v in document["probe"].items()}


def break_rows(document, status, **fields):
    for row in rows_of(document, **fields):
        row.update(status=status, message="it broke", seconds=None, samples=[])


@pytest.mark.slow
def test_a_real_result_is_too_noisy_to_pass_even_against_itself():
    finished = xbench_command("compare", REAL, REAL, *GATE)
    assert finished.returncode == 4, finished.stderr
    said = " ".join(finished.stdout.split())
    assert "A slowdown of 20%, twice the threshold, is not ruled out in 4 rows" in said
    assert re.search(r"At least [\d,]+ rounds in each run would settle that", said)
    assert max(map(len, finished.stdout.splitlines())) <= 80
    assert xbench_command("compare", REAL, REAL, "--fail-above", "200%").returncode == 0


@pytest.mark.parametrize("separate", [True, False])
def test_a_pass_needs_evidence_on_each_row_that_is_no_part_of_another(compare, old, new, separate):
    def add_noise(**fields):
        (row,) = rows_of(new, target="jax", **fields)
        row["samples"] = [[row["seconds"] * factor] for factor in (0.6, 1 / 0.6) * 4]

    results = [old, new] if separate else [new]
    add_noise(layer="conv2", phase="backward")
    assert compare(*results, *GATE).returncode == 0
    assert compare(*results, *GATE, "--layer", "conv2").returncode == 4
    assert compare(*results, *GATE, "--phase", "forward,backward").returncode == 4
    add_noise(phase="step")
    finished = compare(*results, *GATE)
    assert finished.returncode == 4
    assert "would settle that" in finished.stdout


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("fault", ["error", "mismatch", "missing"])
def test_a_row_that_failed_or_is_missing_on_either_side_is_no_pass(compare, old, new, side, fault):
    def spoil(document, target):
        place = {"layer": "relu1", "phase": "forward", "target": target}
        break_rows(document, fault, **place)
        document["rows"] = [row for row in document["rows"] if row["status"] != "missing"]

    both, status = quiet_run(3), 3 if side and fault != "missing" else 4
    spoil((old, new)[side], "torch")
    spoil(both, ("torch", "jax")[side])
    assert compare(old, new, *GATE).returncode == status
    assert compare(both, *GATE).returncode == status
    assert compare(both, "--fail-above", "memory=1000%").returncode != 0


@pytest.mark.parametrize(
    ("before", "after", "gate", "status"),
    [
        (10**7, 4 * 10**8, "10%", 0),
        (10**7, 4 * 10**8, "10%,memory=25%", 3),
        (10**7, 13 * 10**6, "memory=25%, 10%", 3),
        (10**7, 12 * 10**6, "memory=25%", 0),
        (0, 10**7, "memory=25%", 3),
        (4096, 8192, "memory=25%", 0),
        (10**7, None, "memory=25%", 4),
    ],
)
def test_memory_is_gated_on_request(compare, old, new, before, after, gate, status):
    for document, size in ((old, before), (new, after)):
        for row in document["rows"]:
            row["peak_bytes"] = size if row["layer"] == "conv1" else 1000
    finished = compare(old, new, "--fail-above", gate)
    assert finished.returncode == status
    assert ("needing over 25% more memory: conv1" in finished.stdout) == (status == 3)


def test_a_gate_on_memory_alone_needs_no_intervals_and_ignores_time(compare):
    document = quiet_run(1, rounds=1)
    for row in document["rows"]:
        row["peak_bytes"] = 10**6
    slow_down(document, 3, target="jax")
    assert compare(document, "--fail-above", "memory=25%").returncode == 0


@pytest.mark.parametrize(
    ("factor", "rounds", "passed"), [(1, 8, True), (1.5, 8, False), (1, 1, None)]
)
def test_a_result_in_python_has_the_commands_verdict(compare, tmp_path, factor, rounds, passed):
    document = quiet_run(1, rounds)
    document["options"]["fail_above"] = 0.1
    slow_down(document, factor, target="jax")
    finished = compare(document, *GATE)
    result = xbench.load_result(tmp_path / "old.json")
    assert result.passed is passed
    assert finished.returncode == {True: 0, False: 3, None: 4}[passed]
    assert result.reason.startswith(
        {True: "The gate passes", False: "The gate fails"}.get(passed, "The gate cannot")
    )
    assert xbench.load_result(REAL).passed is None


def test_the_largest_changes_come_first_and_fail_the_gate(compare, old, new):
    slow_down(new, 1.3, layer="conv2", phase="forward", target="jax")
    slow_down(new, 0.5, layer="fc1", phase="backward", target="torch")
    finished = compare(old, new, *GATE)
    assert finished.returncode == 3
    first, second = finished.stdout.splitlines()[1:3]
    assert re.fullmatch(r"fc1 backward on torch .* 0\.5\d* \(.*\) +faster", first)
    assert re.fullmatch(r"conv2 forward on jax .* 1\.[23]\d* \(.*\) +slower", second)
    assert "1 row more than 10% slower: conv2 forward on jax" in finished.stdout
    assert compare(old, new).returncode == 0
    assert compare(old, new, "--fail-above", "40%").returncode == 0


def test_a_slowdown_within_the_noise_is_named_and_passes_unless_load_made_the_noise(
    compare, old, new
):
    (row,) = rows_of(new, layer="conv2", phase="forward", target="jax")
    row["samples"][0][0] *= 2.3
    finished = compare(old, new, *GATE)
    assert finished.returncode == 0
    assert re.search(r"not ruled out in \d+ rows?: conv2 forward on jax", finished.stdout)
    row["flags"] = ["load"]
    finished = compare(old, new, *GATE)
    assert finished.returncode == 4
    assert "may hide a regression in conv2 forward on jax" in finished.stdout


@pytest.mark.parametrize("separate", [True, False])
def test_a_row_far_above_the_threshold_never_passes_however_noisy(compare, old, new, separate):
    (row,) = rows_of(new, layer="conv2", phase="forward", target="jax")
    row["samples"] = [[row["seconds"] * factor] for factor in (1.5, 70, 55)]
    finished = compare(*[old] * separate, new, *GATE)
    assert finished.returncode == 4
    assert re.search("too noisy to prove: conv2 forward.* at 1[78]", finished.stdout)


def test_a_network_whose_layer_grew_keeps_its_partner(compare, old, new):
    nodes = new["suite"]["benchmarks"][0]["graph"]["nodes"]
    next(node for node in nodes if node["path"] == ["fc1"])["attributes"]["units"] = 4096
    for row in [*rows_of(new, layer="fc1"), *rows_of(new, scope="network")]:
        row["key"] = "wider " + row["key"]
    assert compare(old, new, *GATE).returncode == 4
    assert compare(old, new, *GATE, "--phase", "step").returncode == 0
    slow_down(new, 6.5, scope="network")
    finished = compare(old, new, *GATE)
    assert finished.returncode == 3
    assert "step (edited) on torch" in finished.stdout
    assert re.search(r"cifar10 was edited.*: fc1 \(units \d+ -> 4096\)", finished.stdout)


def test_other_work_under_an_old_name_does_not_pass_where_no_network_covers_it(compare, old, new):
    for document in (old, new):
        document["rows"] = rows_of(document, scope="layer")
    for row in rows_of(new, layer="fc1"):
        row["key"] = "wider " + row["key"]
    assert compare(old, new, *GATE).returncode == 4
    slow_down(new, 6.5, layer="fc1")
    finished = compare(old, new, *GATE)
    assert finished.returncode == 4
    assert "There is no time on one side, or on both, for 8 rows: fc1" in finished.stdout


def test_a_retested_row_is_judged_on_its_fresh_rounds_alone(compare, old):
    (row,) = rows_of(old, layer="conv2", phase="forward", target="jax")
    row["samples"][:3] = (5 * np.array(row["samples"][:3])).tolist()
    assert compare(old, *GATE).returncode == 4
    for side in rows_of(old, layer="conv2", phase="forward"):
        side["retest_from"] = 3
    assert compare(old, *GATE).returncode == 0


def test_a_result_of_the_first_release_compares_with_a_later_one_and_says_that_timing_differs(
    compare,
):
    later = DATA / "result-v1-timing-2.json"
    finished = compare(REAL, later)
    assert finished.returncode == 0
    assert "64 rows" in finished.stdout
    assert not re.search("added|removed|edited", finished.stdout)
    assert "The way of timing differs" in finished.stdout
    assert "The way of timing differs" not in compare(later, later).stdout


def test_only_the_probe_tells_a_slower_machine_from_slower_code(compare, old, new):
    slow_down(new, 1.2)
    assert compare(old, new, *GATE).returncode == 3
    drifted = quiet_run(2)
    slow_machine(drifted, 1.2)
    finished = compare(old, drifted, *GATE)
    # The machine could explain all of it, and so could the code.
    assert finished.returncode == 4
    assert compare(old, drifted, "--fail-above", "20%").returncode == 0
    assert 17 <= int(re.search(r"compute\s\+(\d+)%", finished.stdout)[1]) <= 23
    slow_down(drifted, 1.3, layer="relu1")
    assert compare(old, drifted, *GATE).returncode == 3


@pytest.mark.parametrize("status", ["mismatch", "error", "timeout", "out_of_memory", "unsupported"])
def test_a_row_that_is_no_longer_ok_fails(compare, old, new, status):
    break_rows(new, status, layer="pool1", phase="backward", target="torch")
    finished = compare(old, new, *GATE)
    assert finished.returncode == 3
    assert f"Newly failing: pool1 backward on torch ({status}: it broke)" in finished.stdout
    mended = compare(new, old, *GATE)
    assert mended.returncode == 4
    assert "Newly ok: pool1 backward on torch" in mended.stdout


def drop_jax(document):
    document["targets"].pop()
    document["rows"] = rows_of(document, target="torch")


@pytest.mark.parametrize(
    ("edit", "phrase"),
    [
        (lambda d: d["machine"].update(cpu="other"), "another machine"),
        (lambda d: d["machine"].update(cpus=64), "machine cpus"),
        (lambda d: d["targets"][0]["settings"].update(device_name="H100"), "torch device_name"),
        (lambda d: d["rows"][0].update(node="far"), "cluster node"),
        (lambda d: d.update(quiet_run(3, rounds=1)), "without --quick"),
        (lambda d: d["rows"][0].update(samples=d["rows"][0]["samples"][:1]), "for 1 of"),
        (lambda d: d.update(probe={}), "no intervals"),
        (lambda d: d.update(complete=False), "new.json is unfinished"),
        (lambda d: slow_machine(d, 1.5), "The machine itself changed"),
        (lambda d: slow_machine(d, 0.6), "The machine itself changed"),
        (lambda d: (drop_jax(d), d["options"].pop("frameworks")), "new.json lacks jax"),
    ],
)
def test_a_gate_that_cannot_judge_does_not_pass(compare, old, new, edit, phrase):
    edit(new)
    finished = compare(old, new, *GATE)
    assert finished.returncode == 4
    assert phrase in finished.stdout
    assert compare(old, new).returncode == 0


def test_another_machine_gives_no_verdict_but_a_broken_row_still_fails(compare, old, new):
    new["machine"]["cpu"] = "other"
    slow_down(new, 3)
    finished = compare(old, new, *GATE)
    assert finished.returncode == 4
    assert "slower" not in finished.stdout
    break_rows(new, "mismatch", layer="fc1")
    assert compare(old, new, *GATE).returncode == 3


def test_rows_that_fail_on_both_sides_are_nothing_to_pass_on(compare, old):
    break_rows(old, "error")
    finished = compare(old, old, *GATE)
    assert finished.returncode == 4
    assert "Still failing" in finished.stdout


def test_rows_are_matched_by_what_they_compute(compare, old, new):
    for row in rows_of(new, layer="conv1"):
        row["layer"] = "stem"
    for row in rows_of(new, layer="fc2"):
        row["key"] = "wider " + row["key"]
    rows_of(new, layer="relu1", phase="forward", target="jax")[0]["dtype"] = "bfloat16"
    slow_down(new, 2, layer="fc2")
    finished = compare(old, new, *GATE)
    assert finished.returncode == 4
    assert "stem forward (was conv1) on torch" in finished.stdout
    assert "5 added, 5 removed" in finished.stdout
    assert re.search("^Added: relu1 forward on jax, fc2 forward on torch", finished.stdout, re.M)


def test_equal_layers_keep_to_their_names(compare, old, new):
    for document in (old, new):
        for row in rows_of(document, layer="relu2"):
            row["key"] = rows_of(document, layer="relu1", phase=row["phase"])[0]["key"]
    new["rows"].reverse()
    finished = compare(old, new, *GATE)
    assert finished.returncode == 0
    assert "(was" not in finished.stdout


def test_differences_are_named_and_a_target_keeps_its_rows_under_a_new_id(compare, old, new):
    for row in rows_of(new, target="torch"):
        row["target"] = "torch:threads=1"
    new["targets"][0].update(id="torch:threads=1", version="3.0")
    new["targets"][0]["settings"].update(threads=1, env={"A": "1"})
    new["machine"]["environment"]["XLA_FLAGS"] = "--fast"
    new["options"]["cold_cache"] = True
    finished = compare(old, new, *GATE)
    assert finished.returncode == 0
    assert "removed" not in finished.stdout
    assert re.findall(r"^(.*) differs: (.*)$", finished.stdout, re.M) == [
        ("machine environment.XLA_FLAGS", "unset -> --fast"),
        ("cold_cache", "unset -> true"),
        ("torch:threads=1 version", "2.13.0+cpu -> 3.0"),
        ("torch:threads=1 threads", "2 -> 1"),
        ("torch:threads=1 env.A", "unset -> 1"),
    ]


@pytest.mark.parametrize(
    ("selection", "status"),
    [
        (["--layer", "conv*"], 3),
        (["--layer", "4"], 3),
        (["--layer", "conv1,fc1"], 0),
        (["--phase", "forward,step"], 0),
        (["--only", "1", "--phase", "Backward"], 3),
    ],
)
def test_only_selected_rows_are_judged(compare, old, new, selection, status):
    slow_down(new, 1.5, layer="conv2", phase="backward")
    assert compare(old, new, *GATE, *selection).returncode == status


def test_fewer_rows_give_narrower_intervals(compare, old, new):
    slow_down(new, 1.11, layer="conv2", phase="forward", target="jax")
    gate = ("--fail-above", "2%")
    assert compare(old, new, *gate).returncode == 4
    assert compare(old, new, *gate, "--layer", "conv2", "--phase", "forward").returncode == 3


def test_one_result_holds_each_target_against_its_first(compare, old):
    old["probe"] = {}  # interleaved rounds need none
    assert compare(old, *GATE).returncode == 0
    slow_down(old, 1.3, layer="pool2", phase="forward", target="jax")
    finished = compare(old, *GATE)
    assert finished.returncode == 3
    assert finished.stdout.splitlines()[1].startswith("pool2 forward")
    assert "jax against torch" in finished.stdout
    break_rows(old, "mismatch", layer="pool2", target="jax")
    assert compare(old, *GATE).returncode == 3
    assert compare(quiet_run(1, rounds=1), *GATE).returncode == 4


def test_names_stay_text(compare, old, new, tmp_path):
    name = "<script>[red]$x$a|b\x1b[2J"
    for row in [*rows_of(old, layer="fc1"), *rows_of(new, layer="fc1")]:
        row["layer"] = name
    slow_down(new, 2, layer=name)
    table = compare(old, new, *GATE).stdout
    assert r"<script>[red]$x$a|b\x1b[2J forward" in table
    assert "\x1b" not in table
    finished = compare(old, new, *GATE, "--output", "comment.md")
    assert (finished.returncode, finished.stdout) == (3, "")
    assert "The gate fails" in finished.stderr
    markdown = (tmp_path / "comment.md").read_text()
    assert markdown == compare(old, new, *GATE, "--format", "markdown").stdout
    assert r"&lt;script&gt;\[red\]\$x\$a\|b" in markdown
    assert "<script>" not in markdown
    lines = [line for line in markdown.splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {6}


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (["--fail-above", "10"], ["--fail-above", "10%"]),
        (["--fail-above", "nan%"], ["percentage"]),
        (["--fail-above", "10%,disk=5%"], ["memory=25%"]),
        (["--fail-above", "10%,20%"], ["memory=25%"]),
        (["--layer", "conv9"], ["unknown layer", "did you mean"]),
        (["--only", "resnet"], ["unknown benchmark", "cifar10"]),
        (["--phase", "backwards"], ["did you mean 'backward'"]),
        (["--layer", "fc1", "--phase", "step"], ["loosen"]),
        (["--format", "pdf"], ["table, markdown"]),
        (["--output", "x.pdf"], ["x.pdf", "--format"]),
        (["--output", "old.json", "--format", "table"], ["overwrite"]),
    ],
)
def test_bad_options_are_refused(compare, old, new, arguments, phrases):
    assert_refused(compare(old, new, *arguments), *phrases)


def test_bad_results_are_refused(compare, old, new, tmp_path):
    (tmp_path / "cut.json").write_text(REAL.read_text()[:5000])
    assert_refused(compare(old, "cut.json", *GATE), "cut.json", "truncated")
    assert_refused(compare(old, {"benchmarks": []}), "new.json", "not an xbench result")
    assert_refused(compare(old, {**new, "version": 99}), "new.json", "upgrade")
    assert_refused(compare(old, "absent.json"), "absent.json")
    drop_jax(new)
    assert_refused(compare(new, *GATE), "one target")
    for row in new["rows"]:
        row["key"] = "other"
    assert_refused(compare(old, new, *GATE), "no row in common", "one suite")
    new["targets"][0].update(id="onnx", framework="onnx")
    for row in new["rows"]:
        row["target"] = "onnx"
    assert_refused(compare(old, new), "no row in common", "torch, jax against onnx")
