import copy
import gc
import pickle
import runpy
import sys
import tracemalloc
import weakref
from contextlib import nullcontext
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import xbench
from tests.support import ROOT
from tests.tools.profiler.clock import CLOCK, backward_ops, clocked, totals
from xbench.errors import InputError
from xbench_torch.profiling import TorchProbe


class Spend(torch.autograd.Function):
    """Its gradient takes ten times as long as it does."""

    @staticmethod
    def forward(ctx, x, cost):
        CLOCK.tick(cost)
        ctx.cost = cost
        ctx.save_for_backward(x)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        CLOCK.tick(10 * ctx.cost)
        return gradient.view_as(x), None


class Cost(nn.Module):
    def __init__(self, cost):
        super().__init__()
        self.cost, self.weight = cost, nn.Parameter(torch.ones(3))

    def forward(self, x):
        return Spend.apply(x * self.weight, self.cost)


class Net(nn.Module):
    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, *inputs):
        return self.function(self, *inputs)


@dataclass(slots=True)
class Pair:
    first: object
    second: object


X = torch.ones(2, 3)


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, threads take far longer to meet than these tiny ops take."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def trained(model, loss=torch.sum):
    with clocked(TorchProbe(model)) as profile:
        Spend.apply(loss(model(X)), 1000).backward()
    return totals(profile)


def residual():
    def block(net, x):
        x = net.relu(net.stem(x))
        y = net.drop(net.norm(net.conv(net.relu(net.conv(x)))))
        y += x
        return net.relu(y.flatten(1))

    torch.manual_seed(0)
    stem, conv = nn.Conv2d(1, 2, 1), nn.Conv2d(2, 2, 3, padding=1)
    relu, norm = nn.ReLU(inplace=True), nn.BatchNorm2d(2)
    return Net(block, stem=stem, conv=conv, relu=relu, norm=norm, drop=nn.Dropout())


def state_of(model):
    return [
        {
            key: copy.copy(value) if isinstance(value, dict) else value
            for key, value in vars(m).items()
        }
        for m in model.modules()
    ]


def test_residual_branches_and_a_module_called_twice():
    def forward(net, x):
        x = net.a(x)
        return Spend.apply(net.b(net.relu(net.b(x))) + net.c(x), 8)

    model = Net(forward, a=Cost(1), b=Cost(2), c=Cost(16), relu=nn.ReLU(inplace=True))
    assert trained(model) == {
        "": (1, 29, 290),
        "a": (1, 1, 10),
        "b": (2, 4, 40),
        "c": (1, 16, 160),
        "relu": (1, 0, 0),
    }


def test_in_place_ops_keep_their_own_gradients(tmp_path):
    model = nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), nn.ReLU(inplace=True), nn.Identity())
    with xbench.profile(model, trace=tmp_path / "t.json") as profile:
        model(torch.ones(5, 1, 2, 2)).sum().backward()
    assert backward_ops(tmp_path / "t.json") == {
        "1": ["ReluBackward0"],
        "0": ["ConvolutionBackward0", "torch::autograd::AccumulateGrad"],
    }
    assert "5 samples" in str(profile)


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda a, b: (a, None, [b]), lambda out: out[0] + out[2][0]),
        (lambda a, b: {"a": a, "more": {"b": b, "n": 3}}, lambda out: out["a"] + out["more"]["b"]),
        (Pair, lambda out: out.first + out.second),
        (torch.distributions.Normal, lambda out: out.mean + out.stddev),
    ],
)
def test_structured_outputs(pack, unpack):
    model = Net(lambda net, x: pack(Spend.apply(net.a(x), 2), Spend.apply(net.a(x), 4)), a=Cost(1))
    assert trained(model, lambda out: unpack(out).sum()) == {"": (1, 8, 80), "a": (2, 2, 20)}


def test_a_loss_kept_on_the_module_counts_and_an_unused_output_does_not():
    def forward(net, x):
        net.extra = Spend.apply(net.a(x), 2).sum()
        return net.a(x), net.b(x)

    model = Net(forward, a=Cost(1), b=Cost(4))
    rows = trained(model, lambda out: out[0].sum() + model.extra)
    assert rows == {"": (1, 8, 40), "a": (2, 2, 20), "b": (1, 4, 0)}


def test_frozen_layers():
    model = nn.Sequential(Cost(1).requires_grad_(False), Cost(2), Cost(4).requires_grad_(False))
    assert trained(model) == {"": (1, 7, 60), "0": (1, 1, 0), "1": (1, 2, 20), "2": (1, 4, 40)}


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
def test_no_backward(mode):
    model = nn.Sequential(Cost(1))
    with clocked(TorchProbe(model)) as profile, mode():
        model(X)
    assert totals(profile)["0"] == (1, 1, 0)
    assert "backward" not in str(profile)


def test_work_around_the_model_is_not_the_models():
    model, other = nn.Sequential(Cost(1), Cost(2)), Cost(100)
    with clocked(TorchProbe(model)) as profile, clocked(TorchProbe(other)) as others:
        loss = model(other(model(other(X)))).sum()
        loss.backward(retain_graph=True)
        CLOCK.tick(5000)
        loss.backward()
    assert totals(profile)[""] == (2, 6, 120)
    assert totals(others)[""] == (2, 200, 4000)


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputation_is_backward_time(reentrant):
    def forward(net, x):
        return checkpoint(net.block, net.a(x), use_reentrant=reentrant)

    rows = trained(Net(forward, a=Cost(1), block=nn.Sequential(Cost(2), Cost(4))))
    assert (rows[""], rows["block.0"], rows["block.1"]) == ((1, 7, 76), (1, 2, 22), (1, 4, 44))


def test_gradients_of_gradients(tmp_path):
    model, x = nn.Sequential(nn.Tanh()), X.clone().requires_grad_()
    with xbench.profile(model, trace=tmp_path / "t.json"):
        torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].sum().backward()
    assert "TanhBackwardBackward0" in backward_ops(tmp_path / "t.json")["0"]


def test_outputs_gradients_and_state_are_unchanged():
    def run(watch):
        model = residual()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        with watch(model):
            for _ in range(3):
                output = model(torch.randn(2, 1, 4, 4))
                output.square().sum().backward()
                optimizer.step()
        return [output, *model.state_dict().values(), *(p.grad for p in model.parameters())]

    torch.testing.assert_close(run(xbench.profile), run(nullcontext), rtol=0, atol=0)


def test_the_transformers_fused_path_stays_on():
    model, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    with torch.no_grad():
        expected = model(x)
        with xbench.profile(model) as profile:
            assert torch.equal(model(x), expected)
    assert totals(profile)["linear1"] == (0, 0, 0)
    assert "bypassed" in str(profile)


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_the_model_is_left_as_it_was_found(error):
    def forward(net, x):
        x = net.a(x)
        if error:
            raise error
        return x

    model = Net(forward, a=Cost(1))
    model.a.register_forward_hook(lambda *_: CLOCK.tick(2))
    before = state_of(model)
    with pytest.raises(error) if error else nullcontext(), clocked(TorchProbe(model)) as profile:
        output = model(X)
    assert state_of(model) == before
    if not error:
        assert not output.grad_fn.metadata
        output.sum().backward()
    assert totals(profile) == {"": (1, 3, 0), "a": (1, 3, 0)}


def test_the_loop_goes_on_after_a_backward_that_raised():
    model = nn.Sequential(Cost(1), nn.Sigmoid())
    with clocked(TorchProbe(model)) as profile:
        with pytest.raises(RuntimeError, match="inplace"):
            model(X).mul_(2).sum().backward()
        CLOCK.tick(1000)
        model(X).sum().backward()
    assert totals(profile) == {"": (2, 2, 10), "0": (2, 2, 10), "1": (2, 0, 0)}


def test_copies_made_in_the_block_are_plain():
    model = nn.Sequential(nn.Linear(3, 3), nn.GRU(3, 3))
    with xbench.profile(model) as profile:
        model(X)
        for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
            twin(X)
    assert [row["calls"] for row in profile.rows] == [1, 1, 1]


@pytest.mark.slow
def test_memory_does_not_grow_without_a_trace(tmp_path):
    def growth(trace):
        model, held = residual(), []
        with xbench.profile(model, trace=trace):
            tracemalloc.start()
            for _ in range(2):
                for _ in range(20):
                    # The last loss keeps the nodes that accumulate gradients alive.
                    loss = model(torch.ones(2, 1, 4, 4)).sum()
                    loss.backward()
                    model(torch.ones(2, 1, 4, 4))
                gc.collect()
                # Python keeps a bounded, changing set of attribute names there.
                sys._clear_type_cache()
                held.append(tracemalloc.get_traced_memory()[0])
            tracemalloc.stop()
        return held[1] - held[0]

    assert growth(None) < 3_000 < growth(tmp_path / "t.json")


def test_a_graph_is_freed_as_soon_as_it_would_be():
    model, x = nn.Linear(3, 3), X.clone()
    saved = weakref.ref(x)
    with xbench.profile(model):
        output = model(x)
        del x
        assert saved() is not None
        del output
        assert saved() is None


def compiled_in_place(model):
    model[0].compile(backend="eager")
    return model


def compiled_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: torch.compile(m, backend="eager"), "the model is compiled by torch.compile"),
        (compiled_in_place, "'0' is compiled by torch.compile"),
        (compiled_forward, "the model is compiled by torch.compile"),
        (torch.jit.script, "compiled by TorchScript"),
        (lambda m: m.append(nn.Linear(3, 3, device="meta")), "cpu and meta.*one device"),
    ],
)
def test_models_that_are_refused(spoil, message):
    with pytest.raises(InputError, match=message):
        xbench.profile(spoil(nn.Sequential(nn.Linear(3, 3))))


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: lambda x: m(x).sum()])
def test_a_compiled_twin_never_gives_a_tree(wrap, warm, recwarn):
    torch.compiler.reset()
    model = residual()
    fast, x = torch.compile(wrap(model), backend="eager"), torch.ones(2, 1, 4, 4)
    if warm:
        fast(x)
    profile = xbench.profile(model)
    try:
        with profile:
            fast(x)
    except InputError as error:
        message = str(error)
    else:
        message = " ".join(str(warning.message) for warning in recwarn)
    assert "compiled" in message
    assert "compiled" in str(profile) and "stem" not in str(profile)


def test_a_model_has_one_profile_at_a_time():
    model = nn.Sequential(Cost(1))
    with xbench.profile(model):
        model(X)
        with pytest.raises(InputError, match="already being profiled"):
            xbench.profile(model[0])


def test_an_unwritable_trace_fails_before_the_loop(tmp_path):
    with pytest.raises(InputError, match=r"it is a folder.*another `trace`"):
        xbench.profile(Cost(1), trace=tmp_path)


def test_the_example(monkeypatch, capsys):
    example = runpy.run_path(str(ROOT / "examples" / "profile_model.py"))
    assert sum(p.numel() for p in example["build_model"]().parameters()) == 2_405_110
    monkeypatch.setattr(sys, "argv", ["profile_model.py", "--batch", "4", "--no-color"])
    example["main"]()
    output = capsys.readouterr().out
    assert "\n    dense" in output and "20 samples" in output and ", data " in output


def test_queued_cuda_work_is_waited_for(monkeypatch):
    """With a stand-in for the device."""
    queue = []
    model = Net(lambda net, x: net.a(x), a=Net(lambda net, x: queue.append(7)))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: queue and CLOCK.tick(queue.pop()))
    with clocked(TorchProbe(model)) as profile:
        queue.append(100)
        model(X)
    assert totals(profile) == {"": (1, 7, 0), "a": (1, 7, 0)}


def test_the_rest_of_a_step_is_split(monkeypatch):
    from torch.nn.utils import clip_grad, clip_grad_norm_

    class Batches(torch.utils.data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            CLOCK.tick(1)
            return torch.ones(3)

    class Optimizer(torch.optim.Optimizer):
        def step(self):
            CLOCK.tick(1000)

    norm = clip_grad._get_total_norm
    monkeypatch.setattr(clip_grad, "_get_total_norm", lambda *a: CLOCK.tick(100) or norm(*a))
    model = torch.nn.Linear(3, 2)
    optimizer = Optimizer(model.parameters(), {})
    with clocked(TorchProbe(model)) as profile:
        for x in torch.utils.data.DataLoader(Batches()):
            loss = model(x).sum()
            CLOCK.tick(10)
            loss.backward()
            clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            CLOCK.tick(10_000)
        model(x)
        CLOCK.tick(100_000)  # No gradient follows, so this is no loss.
    parts = [
        getattr(profile, f"{part}_seconds") for part in ("data", "loss", "clipping", "optimizer")
    ]
    assert parts == [2, 20, 200, 2000] and profile.total_seconds == 122_222
    assert "loss 20 s (0%), clipping 200 s (0%), optimizer 2000 s" in " ".join(str(profile).split())
    assert torch.nn.utils.clip_grad_norm_ is clip_grad_norm_
