"""Reports the parts of a torch training step outside the model: data, clipping, optimizer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.utils import clip_grad
from torch.optim import optimizer
from torch.utils.data import dataloader

from xbench.plugin import Recorder, reported_as

_PARTS: dict[Any, list[tuple[Any, str]]] = {
    "data": [(dataloader.DataLoader, "__iter__"), (dataloader._BaseDataLoaderIter, "__next__")],
    "clipping": [
        (torch.nn.utils, "clip_grad_norm_"),
        (torch.nn.utils, "clip_grad_value_"),
        # A program that has imported `clip_grad_norm_` by its name still comes through these.
        (clip_grad, "_get_total_norm"),
        (clip_grad, "_clip_grads_with_norm_"),
    ],
    "optimizer": [(torch.optim.Optimizer, "zero_grad"), (torch.nn.Module, "zero_grad")],
}


@contextmanager
def parts_reported(recorder: Recorder) -> Iterator[None]:
    """Within the context, report data loading, gradient clipping and optimizer calls."""
    steps: list[Any] = []
    with ExitStack() as undo:
        for part, places in _PARTS.items():
            for owner, name in places:
                undo.enter_context(reported_as(part, recorder, owner, name))
        hooks = (
            optimizer.register_optimizer_step_pre_hook(
                lambda *_: steps.append(recorder.enter_part("optimizer"))
            ),
            optimizer.register_optimizer_step_post_hook(
                lambda *_: recorder.leave(steps.pop()) if steps else None
            ),
        )
        for hook in hooks:
            undo.callback(hook.remove)
        yield
