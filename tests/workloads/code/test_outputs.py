"""How results are compared, and the options for rewrites that differ on purpose."""

import re
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workloads.code.in_process import checked
from xbench import InputError
from xbench.workloads.code.check.hints import tolerance_for

X = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))


@dataclass
class Found:
    values: object
    count: int


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (lambda x: (x, int((x > 0).sum())), lambda x: (x, 0), "output 1 differs"),
        (lambda x: (x, "max"), lambda x: (x, "min"), "output 1 is 'min', not 'max'"),
        (lambda x: (x, None), lambda x: (x, x), "output 1 is an array, not None"),
        (lambda x: (x, (x, x)), lambda x: (x, x, x), "a tuple of 3, not a tuple of 2"),
        (lambda x: {"a": x}, lambda x: {"b": x}, "output lacks a, and has b"),
        (lambda x: Found(x, 1), lambda x: Found(x, 2), "output count differs"),
        (lambda x: x > 0, lambda x: (x > 0).float(), "dtype float32, not bool"),
        (lambda x: x[x > 0], lambda x: x[x > 0.5], "output has shape"),
        (lambda x: x.tolist(), lambda x: x.abs().tolist(), "output 0.0 is off"),
        (lambda x: (row for row in x), lambda x: (row for row in x[:3]), "a list of 3"),
        (lambda x: torch.fft.rfft(x), lambda x: torch.fft.rfft(x).conj(), "output is off"),
        (lambda x: x.relu().to_sparse(), lambda x: x.abs().to_sparse(), "output is off"),
        (lambda x: x / 0, lambda x: -x / 0, "output is not finite"),
        (lambda x: x.abs() / 0, lambda x: x.abs() * 1e30, "finite where it should not be"),
        (lambda x: x * 1e-20, lambda x: x * 2e-20, "output is off by 1 "),
        (lambda x: x.log(), lambda x: x.abs().log(), "finite where it should not be"),
        (
            lambda x: x.masked_fill(x < 0, -1e9),
            lambda x: (2 * x).masked_fill(x < 0, -1e9),
            "output is off",
        ),
    ],
)
def test_every_leaf_and_the_structure_are_compared(right, wrong, message):
    found = checked({"old": right, "same": right, "wrong": wrong}, args=(X,))
    assert found.statuses == {"old": "ok", "same": "ok", "wrong": "mismatch"}
    assert message in found.message("wrong")


def test_values_whose_squares_overflow_get_no_false_pass():
    contenders = {
        "old": lambda x: x * 1e200,
        "same": lambda x: x / 1e-200,
        "twice": lambda x: x * 2e200,
    }
    statuses = checked(contenders, args=(X.double(),)).statuses
    assert (statuses["same"], statuses["twice"] == "ok") == ("ok", False)


@pytest.mark.slow
def test_sequences_pair_in_order_and_keys_by_name():
    contenders = {
        "dict": lambda x: {"low": x.min(), "high": x.max()},
        "reordered": lambda x: {"high": x.max(), "low": x.min()},
        "named tuple": torch.aminmax,
        "numbers": lambda x: [x.min().item(), x.max().item()],
        "jax": (lambda x: {"high": x.max(), "low": x.min()}, "jax"),
    }
    assert checked(contenders, args=(X,)).problems == []


@pytest.mark.slow
def test_a_size_may_follow_the_data_in_a_step_too():
    contenders = {
        "torch": lambda x: x[x > 0],
        "select": lambda x: x.masked_select(x > 0),
        "jax": (lambda x: x[x > 0], "jax"),
        "compiled": (lambda x: x[x > 0], "jax:compile"),
    }
    found = checked(contenders, input=(16,))
    assert list(found.statuses.values()) == ["ok ok"] * 3 + ["unsupported unsupported"]
    assert "jax runs on jax:eager" in found.warnings[0]
    assert "run it on jax:eager" in found.message("compiled")


@pytest.mark.slow
def test_a_lower_precision_passes_with_the_tolerance_that_is_named():
    def narrow(x):
        return x.bfloat16().softmax(-1).to(x.dtype)

    contenders = {"old": lambda x: x.softmax(-1), "narrow": narrow, "wrong": lambda x: x.softmax(0)}
    strict = checked(contenders, input=(64,))
    assert "--tolerance" not in strict.message("wrong")
    (tolerance,) = re.findall(r"--tolerance (\S+%)", strict.message("narrow"))
    loose = checked(contenders, input=(64,), tolerance=tolerance)
    assert list(loose.statuses.values()) == ["ok ok", "ok ok", "mismatch mismatch"]
    record = loose.records["narrow"]["forward"]
    assert record.check == "tolerance"
    assert 1e-4 < record.check_error < float(tolerance[:-1]) / 100
    too_tight = checked(contenders, input=(64,), tolerance="0.01%")
    assert "beyond the tolerance of 0.01%" in too_tight.message("narrow")


@pytest.mark.parametrize(
    ("error", "text"),
    [(0.0041, "0.9%"), (0.005, "1%"), (3e-6, "0.0006%"), (0.4, None), (None, None)],
)
def test_the_suggested_tolerance_is_round_and_has_room(error, text):
    assert tolerance_for(error) == text


def vectors(x):
    return torch.linalg.eigh(x @ x.mT).eigenvectors


@pytest.mark.slow
def test_signs_are_named_and_the_users_comparison_decides():
    def same(expected, got):
        assert isinstance(got, np.ndarray)
        return np.allclose(np.abs(expected), np.abs(got), atol=1e-2)

    signs = torch.tensor([1.0, -1, 1, -1])
    contenders = {
        "old": vectors,
        "flipped": lambda x: vectors(x) * signs,
        "wrong": lambda x: vectors(x).mT,
    }
    strict = checked(contenders, input=(4, 4))
    assert re.search("signs.*--compare-by", strict.message("flipped"))
    assert "signs" not in strict.message("wrong")
    custom = checked(contenders, input=(4, 4), compare_by=same)
    assert list(custom.statuses.values()) == ["ok ok", "ok unsupported", "mismatch mismatch"]
    assert custom.records["flipped"]["forward"].check == "custom"


@pytest.mark.parametrize(
    ("same", "phrase"),
    [(lambda a, b: a == b, "return a bool"), (lambda a, b: a.numpy(), r"test_outputs.py:\d+")],
)
def test_a_faulty_comparison_is_refused(same, phrase):
    with pytest.raises(InputError, match=phrase):
        checked([torch.exp, torch.exp], args=(X,), compare_by=same)


@pytest.mark.slow
def test_ties_are_named_and_the_values_alone_can_be_compared():
    def last_first(x):
        values, indices = x.flip(-1).sort(descending=True, stable=True)
        return values[:, :3], x.shape[-1] - 1 - indices[:, :3]

    def first_first(x):
        values, indices = x.sort(descending=True, stable=True)
        return {"values": values[:, :3], "indices": indices[:, :3]}

    contenders, args = [first_first, last_first], (X.round(),)
    assert re.search("ties.*--outputs values", checked(contenders, args=args).message("last_first"))
    for outputs in ("values", [0]):
        assert checked(contenders, args=args, outputs=outputs).problems == []
    assert checked(contenders, args=args, outputs="indices").statuses["last_first"] == "mismatch"


def test_an_output_that_is_left_out_gets_no_gradient():
    contenders = {"old": lambda x: x.sin(), "more": lambda x: (x.sin(), x.exp())}
    assert "--outputs 0" in checked(contenders, input=(4,)).message("more")
    assert checked(contenders, input=(4,), outputs="0").statuses["more"] == "ok ok"


def test_an_answer_from_a_cache_gets_no_time():
    def cached(x, cache={}):  # noqa: B006
        return cache.setdefault(x.data_ptr(), x.exp())

    assert checked([torch.exp, cached], args=(X,)).statuses["cached"] == "mismatch"
    assert checked([cached, torch.exp], args=(X,)).statuses == {
        "cached": "unsupported",
        "exp": "ok",
    }


def test_code_that_asks_its_dtype_is_judged_in_that_dtype():
    contenders = {
        "asks": lambda x: x.abs().mul(1e-7).clamp(min=torch.finfo(x.dtype).eps).log(),
        "knows": lambda x: x.abs().mul(1e-7).clamp(min=2.0**-23).log(),
    }
    assert checked(contenders, input=(32,), inference=True).problems == []


STEPS = [
    lambda x: x[x > x.median()] if x.numel() else x,
    lambda x: torch.arange(x.numel(), dtype=x.dtype).reshape(x.shape),
    lambda x: x.mul_(3),
    lambda x: x.flatten().sort().indices,
    lambda x: x.log(),
    lambda x: x.exp().exp(),
    lambda x: x / x.sum(),
    lambda x: x.bfloat16().to(x.dtype),
    lambda x: torch.fft.fft(x.float().flatten()).abs() if x.numel() else x,
    lambda x: x.flatten().cumprod(0),
    lambda x: x.unique() if not x.requires_grad else x.detach().unique(),
    lambda x: x - x,
    lambda x: x.floor(),
]
ENDINGS = [lambda x: x, lambda x: None, lambda x: {"x": [x], "n": x.numel()}, lambda x: x.tolist()]
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.uint8]


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(STEPS), max_size=3),
    st.sampled_from(ENDINGS),
    st.lists(st.integers(0, 4), max_size=3),
    st.sampled_from(DTYPES),
    st.sampled_from(["args", "gradients", "seeded"]),
)
def test_code_that_is_not_random_is_never_a_mismatch_against_itself(
    steps, ending, shape, dtype, how
):
    def function(x):
        for step in steps:
            x = step(x)
        return ending(x)

    x = (3 * torch.randn(shape, generator=torch.Generator().manual_seed(1))).to(dtype)
    options = {"args": (x.requires_grad_(how == "gradients" and x.is_floating_point()),)}
    if how == "seeded":
        options = {"input": tuple(size + 1 for size in [*shape, 2]), "batch": 2}
    try:
        function(x.detach().clone())
    except (RuntimeError, NotImplementedError):
        return
    found = checked({"a": function, "b": function}, **options)
    assert {"ok", "unsupported"} >= set(" ".join(found.statuses.values()).split()), found.problems
    assert how == "seeded" or found.problems == []


@pytest.mark.slow
def test_a_result_that_is_all_rounding_is_no_mismatch():
    found = checked([lambda x: (x * 3.1 + 1) - 1 - x * 3.1] * 2, input=(64,), framework="jax")
    assert "mismatch" not in " ".join(found.statuses.values())


@pytest.mark.slow
def test_numpy_has_forward_rows_only():
    contenders = {"numpy": np.tanh, "jax": (jnp.tanh, "jax")}
    assert checked(contenders, args=(X.numpy(),)).statuses == {
        "numpy": "ok unsupported",
        "jax": "ok ok",
    }
    alone = checked([np.tanh, np.tanh], args=(X.numpy(),))
    assert (list(alone.statuses.values()), alone.warnings) == (["ok", "ok"], [])
