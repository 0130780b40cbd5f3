"""The checks by themselves, on results that are made from the reference."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xbench import Layer, Network, Suite
from xbench.graph.dtypes import representable
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.ops import BUILTIN_OPS
from xbench.ops.base import Op
from xbench.spec.resolve import resolve
from xbench.verify.oracle import PassedCall
from xbench.verify.tolerance import rms
from xbench.workloads.suite.checks import exact
from xbench.workloads.suite.checks.choice import check_for, second_draw
from xbench.workloads.suite.checks.expectation import Expectation

DTYPES = st.sampled_from(["float64", "float32", "float16", "bfloat16"])
CONV = Layer(name="it", op="conv2d", input=[18, 5, 4], filters=3, kernel=2, batch=19)
DENSE = Layer(name="it", op="dense", input=[2, 35], units=5, batch=33)
SMALL = Network(name="it", input=[6], layers=[{"op": "dense", "units": 5}, "tanh"], loss="mse")


def case_of(benchmark, phase="backward", dtype="float32", ops=BUILTIN_OPS):
    ((resolved,),) = resolve(Suite(benchmarks=[benchmark]), ops)
    graph = resolved.graph if resolved.is_network else resolved.graph.alone(resolved.graph.nodes[0])
    return Case(graph, Phase(phase), dtype)


def rounded(case):
    tensors = Expectation(case).tensors
    return {label: np.array(representable(a, case.dtype)) for label, a in tensors.items()}


def judged(case, observed):
    return check_for(case).judge([observed], False)


@given(st.sampled_from([CONV, DENSE]), st.sampled_from(["forward", "backward"]), DTYPES, st.data())
@pytest.mark.parametrize("check", [exact.ExactCheck, exact.ProjectedCheck])
def test_the_rounded_truth_passes_and_any_one_wrong_value_is_found(
    check, layer, phase, dtype, data
):
    case = case_of(layer, phase, dtype)
    draw = data.draw(st.sampled_from(["usual", second_draw(case)]))
    check, observed = check(case).on(draw), rounded(replace(case, draw=draw))
    assert check.judge([observed], False).failure is None
    label = data.draw(st.sampled_from(sorted(observed)))
    index = tuple(data.draw(st.integers(0, size - 1)) for size in observed[label].shape)
    observed[label][index] += 3 * rms(observed[label])
    failure = check.judge([observed], False).failure
    assert failure.startswith(label)
    assert f"at {list(index)} " in failure


def test_a_sum_that_is_rounded_at_each_step_passes_and_half_a_sum_does_not():
    layer = Layer(name="it", op="embedding", input=[64], vocabulary=1, features=40, batch=32)
    case = case_of(layer, dtype="bfloat16")
    rows, total = case.values.output_gradient().reshape(-1, 40), np.zeros((1, 40), np.float32)
    for row in rows:
        total = representable(total + row, "bfloat16")
    outcome = judged(case, {"gradient of embedding.weight": total})
    assert (outcome.failure, outcome.doubt) == (None, None)
    assert outcome.error > 0.03
    assert judged(case, {"gradient of embedding.weight": rows[::2].sum(0)[None]}).failure


def test_a_sum_too_long_for_its_dtype_is_nobodys_fault_and_no_pass():
    layer = Layer(name="it", op="embedding", input=[4096], vocabulary=1, features=2, batch=128)
    outcome = judged(
        case_of(layer, dtype="bfloat16"), {"gradient of embedding.weight": np.zeros((1, 2))}
    )
    assert outcome.failure is None
    assert "too ill-conditioned" in outcome.doubt


def test_a_gradient_that_cancels_is_judged_by_what_it_cancelled_from():
    case = case_of(Layer(name="it", op="rms_norm", input=[1], batch=8))
    observed = rounded(case)
    observed["gradient of input"] += np.float32(5e-8)
    outcome = judged(case, observed)
    assert (outcome.failure, outcome.doubt) == (None, None)
    observed["gradient of input"] += np.float32(1e-3)
    assert judged(case, observed).failure


def test_true_values_that_overflow_are_told_from_a_kernel_that_does():
    overflowed = {"output": np.full((4, 8), np.inf)}
    large, usual = (
        judged(case_of(layer, "forward", "float16"), overflowed)
        for layer in (Layer(name="it", op="scale", input=[8], factor=f, batch=4) for f in (1e6, 2))
    )
    assert large.failure is None
    assert "do not fit float16" in large.doubt
    assert "output is not finite" in usual.failure


def summary(case):
    return {label: np.array(rms(array)) for label, array in rounded(case).items()}


def test_when_targets_disagree_the_reference_blames_the_wrong_one_even_if_most_are_wrong():
    case = case_of(SMALL, "step")
    right, check = summary(case), check_for(case)
    label = next(label for label in right if "weight" in label)
    wrong = {**right, label: 1.2 * right[label]}
    assert check.blame(right, [wrong, wrong, right]).failure is None
    assert label in check.blame(wrong, [wrong, wrong, right]).failure


def test_a_network_must_follow_its_inputs_and_repeat_itself():
    case = case_of(SMALL, "step")
    usual, new = summary(case), summary(replace(case, draw="new"))
    check, passed = check_for(case).on("new"), {"usual": PassedCall(1, usual)}
    assert check.judge_later(new, 2, passed, False).failure is None
    assert "earlier inputs" in check.judge_later(usual, 1, passed, False).failure
    passed["new"] = PassedCall(2, new)
    assert check.judge_later(new, 3, passed, False).failure is None
    doubled = {label: 2 * size for label, size in new.items()}
    assert "at first" in check.judge_later(doubled, 3, passed, False).failure


def without_backward(name):
    bare = type("Bare", (BUILTIN_OPS[name],), {"backward": Op.backward, "__module__": __name__})
    return {**BUILTIN_OPS, name: bare}


@pytest.mark.slow
@given(DTYPES, st.data())
@pytest.mark.parametrize(
    "layer",
    [
        Layer(name="it", op="relu6", input=[30], batch=3),
        Layer(name="it", op="layer_norm", input=[3, 8], batch=2),
        Layer(name="it", op="softmax_cross_entropy", input=[5], batch=3),
    ],
    ids=lambda layer: layer.op,
)
def test_without_a_backward_gradients_are_held_against_slopes(layer, dtype, data):
    draw = data.draw(st.sampled_from(["usual", "new"]))
    observed = rounded(replace(case_of(layer, dtype=dtype), draw=draw))
    case = replace(case_of(layer, dtype=dtype, ops=without_backward(layer.op)), draw=draw)
    assert Expectation(case).tensors == {}
    assert judged(case, observed).failure is None
    label = data.draw(st.sampled_from(sorted(observed)))
    index = tuple(data.draw(st.integers(0, size - 1)) for size in observed[label].shape)
    observed[label][index] += 10 * rms(observed[label])
    assert f"{label} is not the slope" in (failure := judged(case, observed).failure)
    assert f"at {list(index)} " in failure


def test_a_dropout_that_drops_a_whole_sample_fails():
    case = case_of(Layer(name="it", op="dropout", rate=0.5, input=[64], batch=200), "forward")
    x, generator = case.values.input("input"), np.random.default_rng(0)
    calls = [{"output": 2 * x * generator.integers(2, size=x.shape)} for _ in range(2)]
    assert check_for(case).judge(calls, False).failure is None
    for call in calls:
        call["output"][7] = 0
    failure = check_for(case).judge(calls, False).failure
    assert failure == "output drops every value at index 7 of axis 0"


@pytest.mark.parametrize(("factor", "passes"), [(1.009, True), (1.1, False), (0, False)])
def test_a_mean_in_float16_may_round_its_factor_and_no_more(factor, passes):
    case = case_of(Layer(name="it", op="mse", input=[7, 64, 64], batch=20), dtype="float16")
    case = replace(case, draw="wide")
    observed = {label: factor * array for label, array in rounded(case).items()}
    assert (judged(case, observed).failure is None) == passes


def test_a_long_sum_in_float16_has_no_such_factor():
    layer = Layer(name="it", op="sum", input=[140, 4096], axes=[1, 2], keep_axes=True, batch=1)
    case = case_of(layer, dtype="float16")
    assert judged(case, {label: 1.02 * array for label, array in rounded(case).items()}).failure


@pytest.mark.parametrize(("factor", "passes"), [(1 + 1e-6, True), (1.01, False)])
def test_a_saturated_network_may_lose_its_last_digits_and_no_more(factor, passes):
    layers = [{"op": "dense", "units": 24}, {"op": "scale", "offset": 12}, "tanh"]
    case = case_of(Network(name="it", input=[24], layers=layers, loss="mse", batch=4), "step")

    def run(small, calls):
        tensors = Expectation(small).tensors
        return {label: a if label == "output" else factor * a for label, a in tensors.items()}

    assert (check_for(case).before(run, False).failure is None) == passes
