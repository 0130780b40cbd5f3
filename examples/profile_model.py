"""Profile a model inside its own training loop.

python examples/profile_model.py [--batch 1000] [--trace trace.json] [--color | --no-color]
"""

import argparse
from collections import OrderedDict

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import xbench

STEPS = 5


def build_model() -> nn.Module:
    group = OrderedDict(
        conv=nn.Conv2d(1, 1, 3), reshape=nn.Flatten(), dense=nn.Linear(2304, 1000), relu=nn.ReLU()
    )
    return nn.Sequential(OrderedDict(group=nn.Sequential(group), head=nn.Linear(1000, 100)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Profile a model inside its own training loop.")
    parser.add_argument("--batch", type=int, default=1000)
    parser.add_argument("--trace", metavar="FILE", help="also save a Chrome/Perfetto trace")
    parser.add_argument("--color", action=argparse.BooleanOptionalAction)
    options = parser.parse_args()

    torch.manual_seed(0)
    model, loss_fn = build_model(), nn.MSELoss()
    count = STEPS * options.batch
    dataset = TensorDataset(torch.randn(count, 1, 50, 50), torch.randn(count, 100))
    loader = DataLoader(dataset, options.batch)

    # A first call prepares kernels, which is no part of a usual step.
    x, y = next(iter(loader))
    loss_fn(model(x), y).backward()

    with xbench.profile(model, trace=options.trace) as profile:
        for x, y in profile.data(loader):
            model.zero_grad()
            loss_fn(model(x), y).backward()
    profile.print(color=options.color)


if __name__ == "__main__":
    main()
