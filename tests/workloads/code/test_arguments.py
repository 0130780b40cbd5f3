"""What contenders can be called with, and what they get."""

import threading
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import torch
from torch import nn

from tests.workloads.code.in_process import checked
from xbench import InputError
from xbench.workloads.code.arguments.sweep import points_of, read_keywords, read_sweep
from xbench.workloads.code.id_ranges import largest_accepted

GENERATOR = torch.Generator().manual_seed(0)


def rand(*shape, **options):
    return torch.randn(shape, generator=GENERATOR, **options)


@dataclass
class Batch:
    x: object
    scale: float


ARRAYS = {
    "negative integers": torch.tensor([[-3, 4, -9]]),
    "beyond 32 bits": torch.tensor([2**40, -1]),
    "complex": rand(2, 3, dtype=torch.complex64),
    "bool": rand(2, 3) > 0,
    "uint8": torch.tensor([0, 255, 7], dtype=torch.uint8),
    "float16": rand(2, 3).half(),
    "bfloat16": rand(2, 3).bfloat16(),
    "float64": rand(2, 3).double(),
    "empty": rand(0, 4),
    "no axes": rand(),
    "not finite": torch.tensor([float("nan"), float("inf"), -0.5]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_keeps_its_values_and_dtype_in_every_framework(name):
    given = ARRAYS[name]
    contenders = {
        "torch": lambda x: (x, x.dtype == given.dtype or x.dtype.itemsize > given.dtype.itemsize),
        "jax": (lambda x: (x, isinstance(x, jax.Array)), "jax"),
        "numpy": (lambda x: (x, isinstance(x, np.ndarray)), "numpy"),
        "constant": lambda x: (given, True),
    }
    assert checked(contenders, args=(given,)).problems == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[::2, 1::3], lambda x: x[:1].expand(4, 9)]
)
def test_strides_are_kept(view):
    given = view(rand(6, 9))
    strides = given.stride()
    contenders = {
        "torch": lambda x: (x + 0, strides),
        "seen": lambda x: (x + 0, x.stride()),
        "numpy": (lambda x: (x + 0, tuple(step // x.itemsize for step in x.strides)), "numpy"),
    }
    assert checked(contenders, args=(given,)).problems == []


@pytest.mark.slow
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_arrays_become_each_frameworks_own(layout):
    sparse = rand(8, 8).relu().to_sparse(layout=layout)
    contenders = {
        "torch": torch.sparse.mm,
        "scipy": (lambda a, b: a @ b if scipy.sparse.issparse(a) else None, "numpy"),
        "jax": (lambda a, b: a @ b, "jax"),
        "wrong": lambda a, b: a.to_dense().T @ b,
    }
    found = checked(contenders, args=(sparse, rand(8, 3)))
    assert list(found.statuses.values()) == ["ok", "ok", "ok", "mismatch"]


def test_other_values_pass_as_they_are_at_any_depth():
    def old(batch, more, how, *, k, nothing):
        assert isinstance(batch, Batch) and nothing is None and more["same"] is batch.x
        return torch.nn.functional.gelu(batch.x * batch.scale, approximate=how).topk(k).values

    def wrong(batch, more, how, *, k, nothing):
        return torch.nn.functional.gelu(batch.x * batch.scale).topk(k).values

    x = rand(4, 16)
    args, kwargs = (Batch(x, 1.5), {"same": x}, "tanh"), {"k": 3, "nothing": None}
    found = checked([old, old, wrong], args=args, kwargs=kwargs)
    assert list(found.statuses.values()) == ["ok", "ok", "mismatch"]


@pytest.mark.slow
def test_the_arrays_choose_the_target_and_a_key_stays_a_key():
    def noisy(key, x):
        return x + jax.random.normal(key, x.shape, jnp.float32)

    def reused(key, x):
        return noisy(jax.random.split(key)[0], x)

    found = checked([noisy, noisy, reused], args=(jax.random.key(3), jnp.ones(5)))
    assert list(found.statuses.values()) == ["ok ok", "ok ok", "mismatch mismatch"]
    with pytest.raises(InputError, match=r"argument key .* random key"):
        checked([noisy, (noisy, "torch")], args=(jax.random.key(3), jnp.ones(5)))


@pytest.mark.slow
def test_a_step_takes_the_gradients_that_are_asked_for():
    def product(x, w):
        return x @ w

    def frozen(x, w):
        return x @ w.detach()

    x, w = rand(3, 4), rand(4, 2)
    assert checked([product, frozen], args=(x, w)).statuses["frozen"] == "ok"
    wanted = x.clone().requires_grad_(), w
    assert checked([product, frozen], args=wanted).statuses["frozen"] == "ok ok"
    wanted = x, w.clone().requires_grad_()
    assert checked([product, frozen], args=wanted).statuses["frozen"] == "ok mismatch"
    contenders = {"old": (product, "torch"), "new": (frozen, "torch")}
    assert checked(contenders, args=(x.numpy(), w.numpy())).statuses["new"] == "ok mismatch"


@pytest.mark.slow
def test_complex_gradients_agree_between_torch_and_jax():
    contenders = {
        "torch": lambda z: torch.fft.fft(z * z),
        "jax": (lambda z: jnp.fft.fft(z * z), "jax"),
        "conjugate": lambda z: torch.fft.fft(z * z.detach()),
    }
    found = checked(contenders, args=(rand(2, 8, dtype=torch.complex64, requires_grad=True),))
    assert list(found.statuses.values()) == ["ok ok", "ok ok", "ok mismatch"]


def test_given_values_are_never_changed():
    rows = torch.nn.functional.normalize(rand(6, 8), dim=-1)

    def cosine(x):
        unit = x / x.norm(dim=-1, keepdim=True)
        return unit @ unit.T

    contenders = {"cosine": cosine, "product": lambda x: x @ x.T}
    assert checked(contenders, input=rows, inference=True).problems == []
    assert checked(contenders, args=(rows,)).problems == []
    assert checked(contenders, input=(8,), inference=True).statuses["product"] == "mismatch"


def test_data_keeps_its_integers(tmp_path):
    pixels = np.arange(-4, 8, dtype=np.int8).reshape(4, 3)
    np.savez(tmp_path / "a.npz", x=pixels)
    contenders = {
        "sum": lambda x: (int(x.sum()), str(x.dtype)),
        "known": lambda x: (18, "torch.int8"),
    }
    assert checked(contenders, data=tmp_path / "a.npz").problems == []


@pytest.mark.slow
def test_a_model_gets_stored_images_as_floating_point_with_their_values(tmp_path):
    class Brightest(nn.Module):
        def forward(self, x):
            return x.max().item(), x.is_floating_point()

    np.save(tmp_path / "a.npy", np.full((2, 3, 4, 4), 200, np.uint8))
    assert checked([Brightest(), lambda x: (200, True)], data=tmp_path / "a.npy").problems == []


@pytest.mark.slow
def test_a_function_gives_fresh_arguments_for_each_point():
    def make(n):
        return {"x": torch.randn(n), "ids": torch.randint(n, (3,))}

    def gather(x, ids, times):
        return x[ids] * times

    def remembers(x, ids, times, seen={}):  # noqa: B006
        return x[seen.setdefault(len(x), ids.clone())] * times

    found = checked([gather, remembers], args=make, sweep={"n": [40, 50], "times": [2, 3.5]})
    assert found.statuses == {"gather": "ok ok ok ok", "remembers": " ".join(["mismatch"] * 4)}
    assert [one["name"] for one in found.benchmarks][-2:] == [
        "race[n=50;times=2]",
        "race[n=50;times=3.5]",
    ]


@pytest.mark.slow
def test_the_batch_can_be_swept_over_frameworks():
    found = checked(
        [lambda x: x * 2], input=(3,), sweep="batch=1,5", framework="torch,numpy", inference=True
    )
    assert found.statuses == {"lambda@torch": "ok ok", "lambda@numpy": "ok ok"}
    assert [one["batch"] for one in found.benchmarks] == [1, 5]


@pytest.mark.slow
def test_a_dtype_that_is_asked_for_is_also_the_default():
    contenders = {"a": lambda x: x @ torch.ones(3), "b": lambda x: x.sum(-1)}
    assert checked(contenders, input=(3,), dtype="float64").problems == []


@pytest.mark.slow
def test_ids_span_their_range():
    def ordered(ids):
        return ids.sort(-1).values

    def only_bits(ids):
        return (torch.arange(ids.shape[-1]) >= (ids == 0).sum(-1, keepdim=True)).long()

    assert checked([ordered, only_bits], input="16:int64").statuses["only_bits"] == "mismatch"
    table = rand(3001, 2)
    contenders = {"old": lambda ids: table[ids], "short": lambda ids: table[ids.clamp(max=2999)]}
    found = checked(contenders, input="4:int64", batch=1)
    assert found.statuses["old"] == "ok"
    embedding = {"old": nn.Embedding(3001, 2), "short": nn.Embedding(3001, 2)}
    embedding["short"].register_forward_pre_hook(lambda _, args: args[0].clamp(max=2999))
    assert checked(embedding, input="4:int64", batch=1).statuses["short"] == "mismatch mismatch"


@pytest.mark.parametrize(
    ("limit", "likely"), [(2, []), (37, []), (512, [2, 512, 30522]), (999, [64])]
)
def test_the_largest_id_is_found(limit, likely):
    assert largest_accepted(lambda tried: tried <= limit, 40000, likely) == limit


@pytest.mark.slow
@pytest.mark.parametrize("mask", ["mask=16:int64", "16:int64", "mask=16:bool", "mask=16"])
def test_a_mask_holds_both_values_in_every_sample(mask):
    def has_both(x, mask):
        return x, bool((mask == 0).any(-1).all() and (mask == 1).any(-1).all())

    contenders = {"seen": has_both, "true": lambda x, mask: (x, True)}
    assert checked(contenders, input=["16", mask], batch=1).problems == []


def test_texts_are_literals_where_they_can_be():
    texts = ["k=5", "dims=(0, 1)", "how=tanh", "x=None", "s='5'", "code=f(1)"]
    assert list(read_keywords(texts).values()) == [5, (0, 1), "tanh", None, "5", "f(1)"]
    points = points_of(read_sweep(["shape=(1,2),(3,4)", "n=1..2", "fast=True"]))
    assert len(points) == 4
    assert points[-1].values == {"shape": (3, 4), "n": 2, "fast": True}
    assert points[-1].labels["shape"] == "3x4"


def raises(n=1):
    raise KeyError("gone")


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"args": (1, threading.Lock())}, r"args\[1\] \(lock\) cannot be sent"),
        (
            {"args": (), "kwargs": {"x": (n for n in [1])}},
            r"argument x \(generator\) cannot be sent",
        ),
        ({"args": raises}, r"test_arguments.py:\d+: KeyError"),
        ({"args": lambda: rand(2)}, r"returns a Tensor; return a tuple"),
        ({"args": rand(2)}, r"write args=\(x,\)"),
        ({"args": (rand(2),), "input": (2,)}, "drop one"),
        ({"args": (rand(2),), "batch": 4}, "--batch cannot change"),
        ({"args": (rand(2), 1, 2)}, "takes 1 positional argument but 3"),
        ({"args": (rand(2),), "in_place": "y"}, "unknown argument 'y'"),
        ({"args": (rand(2),), "outputs": "loss"}, "unknown output 'loss'"),
        ({"input": rand(0, 4)}, "is empty"),
        ({"input": (2,), "arg": "k"}, "--arg k=5"),
        ({"input": (2,), "sweep": "batch=0,1"}, "whole number"),
        ({"input": (2,), "sweep": "k="}, "is empty"),
        ({"input": (2,), "tolerance": 5}, "percentage"),
    ],
)
def test_bad_arguments_are_refused(options, phrase):
    with pytest.raises(InputError, match=phrase):
        checked([lambda x: x, lambda x: x + 0], **options)


def test_empty_data_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros((0, 4)))
    np.savez(tmp_path / "b.npz")
    for name, phrase in (("a.npz", "a.npz: x is empty"), ("b.npz", "b.npz: it holds no array")):
        with pytest.raises(InputError, match=phrase):
            checked([torch.exp], data=tmp_path / name)
