"""What a call changes is compared like an output, and is set back between timed calls."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import pytest
import torch
from torch import nn

from tests.workloads.code.in_process import checked
from xbench.workloads.code.worker.state import Snapshot

X = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))


@pytest.mark.slow
def test_overwriting_an_argument_needs_leave():
    contenders = {
        "pure": lambda x: x * 2,
        "in place": lambda x: x.mul_(2),
        "wrong": lambda x: x.mul_(3),
    }
    assert "--in-place input" in checked(contenders, input=(6,)).message("in place")
    for name in ("input", "x", 0):
        # Without fresh values before each call, so many would overflow.
        found = checked(contenders, calls=200, input=(6,), in_place=[name])
        assert list(found.statuses.values()) == ["ok ok", "ok ok", "mismatch mismatch"]
    turned = {"in place": contenders["in place"], "pure": contenders["pure"]}
    assert "--in-place x" in checked(turned, args=(X,)).message("pure")
    assert checked(turned, args=(X,), in_place="x").problems == []


def test_each_timed_call_gets_the_given_values():
    def doubles(x):
        assert x.abs().max() < 100
        return x.mul_(2)

    assert checked([doubles, doubles], calls=50, args=(X,)).problems == []


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"in_place": "cache"}])
def test_what_the_baseline_only_writes_is_a_result(options):
    def writes(at):
        def write(cache, row):
            if at is not None:
                cache[at] = row
            return row.sum()

        return write

    contenders = {"old": writes(1), "same": writes(1), "slot": writes(2), "nothing": writes(None)}
    found = checked(contenders, args=(torch.zeros(40, 6), X[0]), **options)
    assert list(found.statuses.values()) == ["ok", "ok", "mismatch", "mismatch"]


def test_scratch_values_in_an_argument_can_be_left_out():
    contenders = {"old": lambda x: x.mul_(2).sum(), "other": lambda x: x.mul_(4).sum() / 2}
    assert "--in-place x --outputs 0" in checked(contenders, args=(X,)).message("other")
    assert checked(contenders, args=(X,), in_place="x", outputs="0").problems == []


@dataclass
class Cache:
    rows: list = field(default_factory=list)
    position: int = 0


def test_state_in_an_argument_is_compared_and_does_not_grow():
    def decode(cache, x, step=1):
        assert cache.position < 4 and len(cache.rows) < 4
        cache.rows.append(x.sin())
        cache.position += step
        return torch.stack(cache.rows).sum(0)

    contenders = {"old": decode, "same": decode, "stuck": lambda cache, x: decode(cache, x, 0)}
    found = checked(contenders, calls=20, args=(Cache(), X))
    assert list(found.statuses.values()) == ["ok", "ok", "mismatch"]
    assert "cache.position" in found.message("stuck")


def pops(items):
    return items.pop()


def sorts(items):
    assert items != sorted(items)
    items.sort()


def doubles_within(batch):
    assert batch["x"].abs().max() < 100
    batch["x"] = batch["x"] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (pops, [1, 2, 3, 4, 5]),
        (pops, list(range(70))),
        (sorts, ["b", "a"]),
        (doubles_within, {"x": X}),
        (next, iter([1, 2])),
        (lambda out: torch.exp(X, out=out), torch.empty(0)),
    ],
)
def test_each_timed_call_gets_the_given_containers(function, argument):
    assert checked([function, function], calls=80, args=(argument,)).problems == []


def test_a_counter_in_a_closure_is_set_back():
    def build():
        rows, position = torch.zeros(3, 6), 0

        def append(x):
            nonlocal position
            rows[position] = x[0]
            position += 1
            return rows.sum(0)

        return append

    assert checked([build, build], calls=20, args=(X,)).problems == []


def trainer(rate=1e-3, momentum=0.9, clears=True, returns_loss=True):
    def build():
        model = nn.Linear(6, 2)
        optimizer = torch.optim.SGD(model.parameters(), rate, momentum)

        def step(x):
            if clears:
                optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss.item() if returns_loss else None

        return step

    return build


@pytest.mark.slow
@pytest.mark.parametrize("returns_loss", [True, False])
def test_an_optimizer_step_inside_is_compared(returns_loss):
    changes = {
        "old": {},
        "same": {},
        "rate": {"rate": 1.01e-3},
        "momentum": {"momentum": 0.8},
        "gradients": {"clears": False},
    }
    contenders = {name: trainer(returns_loss=returns_loss, **one) for name, one in changes.items()}
    found = checked(contenders, input=(6,))
    assert list(found.statuses.values()) == ["ok", "ok", "mismatch", "mismatch", "mismatch"]


def test_state_that_a_contender_forgets_to_move_is_a_mismatch():
    def averaging(rate):
        def build():
            average = torch.randn(6)

            def update(x):
                if rate:
                    average.lerp_(x.detach().mean(0), rate)
                return x.sin()

            return update

        return build

    contenders = {"old": averaging(0.1), "same": averaging(0.1), "never": averaging(0)}
    found = checked(contenders, input=(6,))
    assert list(found.statuses.values()) == ["ok ok", "ok ok", "mismatch mismatch"]


@pytest.mark.slow
def test_a_model_and_its_optimizer_can_be_arguments():
    def step(model, optimizer, x, scale=1.0):
        optimizer.zero_grad()
        (model(x).square().mean() * scale).backward()
        optimizer.step()

    model = nn.Linear(6, 2)
    args = (model, torch.optim.Adam(model.parameters()), X)
    found = checked({"old": step, "same": step, "scaled": lambda *a: step(*a, 2.0)}, args=args)
    assert list(found.statuses.values()) == ["ok", "ok", "mismatch"]


@pytest.mark.slow
def test_gradients_inside_may_be_taken_either_way():
    def backward(x):
        x.sin().sum().backward()
        return x.grad

    def grad(x):
        return torch.autograd.grad(x.sin().sum(), x)[0]

    contenders = {
        "backward": backward,
        "grad": grad,
        "jax": (jax.grad(lambda x: jnp.sin(x).sum()), "jax"),
        "wrong": torch.sin,
    }
    found = checked(contenders, input=(6,), inference=True)
    assert list(found.statuses.values()) == ["ok", "ok", "ok", "mismatch"]


def test_a_skipped_backward_pass_is_a_mismatch():
    def with_backward(w):
        (loss := w.square().sum()).backward()
        return loss.detach()

    contenders = {"old": with_backward, "lazy": lambda w: w.square().sum().detach()}
    assert checked(contenders, args=(X.clone().requires_grad_(),)).statuses["lazy"] == "mismatch"


@pytest.mark.slow
def test_caches_and_scratch_buffers_are_the_contenders_own_business():
    def build():
        scratch, tables = torch.empty(4, 6), {}

        def lean(x):
            table = tables.setdefault((6, x.dtype), torch.arange(6, dtype=x.dtype))
            return torch.mul(x, table, out=scratch).sum(-1)

        return lean

    contenders = {"old": lambda x: (x * torch.arange(6)).sum(-1), "lean": build}
    assert checked(contenders, args=(X,)).problems == []
    assert checked(dict(reversed(contenders.items())), args=(X,)).problems == []


def test_a_generator_of_its_own_gives_the_same_numbers_to_both():
    def build():
        generator = torch.Generator().manual_seed(5)
        return lambda x: x + torch.randn(x.shape, generator=generator)

    assert checked([build, build], args=(X,)).problems == []


@pytest.mark.slow
@pytest.mark.parametrize("update", [lambda c, r: c.at[0].set(r), lambda c, r: c * 2 + r])
def test_donated_and_static_arguments_are_kept(update):
    def with_mode(cache, row, mode):
        return update(cache, row) if mode == "on" else cache

    donating = jax.jit(with_mode, donate_argnums=0, static_argnums=2)
    contenders = {"plain": with_mode, "donated": donating, "wrapped": lambda *args: donating(*args)}
    assert (
        checked(contenders, calls=5, args=(jnp.ones((40, 6)), jnp.arange(6.0), "on")).problems == []
    )


def test_jax_code_may_replace_what_a_dict_or_a_closure_holds():
    def in_dict(state, x, rate=0.1):
        state["mean"] = state["mean"] + rate * x.mean(0)

    contenders = {
        "old": in_dict,
        "eager": (in_dict, "jax:eager"),
        "wrong": lambda s, x: in_dict(s, x, 0.2),
    }
    found = checked(contenders, args=({"mean": jnp.zeros(6)}, jnp.asarray(X)))
    assert list(found.statuses.values()) == ["ok", "ok", "mismatch"]

    def build():
        total = jnp.zeros(6)

        def add(x):
            nonlocal total
            total = total + x.mean(0)
            return total

        return add

    assert checked([build, build], args=(jnp.asarray(X),)).problems == []


def test_a_timed_call_waits_for_its_closure_without_searching_it(monkeypatch):
    def build():
        state = {"total": jnp.zeros(6)}
        return lambda x: state.update(total=state["total"] + x.mean(0))

    searches, waits = [], []
    find, wait = Snapshot.find, jax.block_until_ready
    monkeypatch.setattr(Snapshot, "find", lambda *a, **k: searches.append(1) or find(*a, **k))
    monkeypatch.setattr(jax, "block_until_ready", lambda x: waits.append(x) or wait(x))
    counts = []
    for calls in (3, 33):
        searches.clear()
        waits.clear()
        assert checked([build], calls=calls, args=(jnp.asarray(X),)).problems == []
        counts.append((len(searches), sum(map(bool, waits))))
    assert (counts[1][0] - counts[0][0], counts[1][1] - counts[0][1]) == (0, 30)
