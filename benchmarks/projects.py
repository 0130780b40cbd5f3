"""Small git repositories with known changes of speed, for the gate's and bisect's figures."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

MODEL = """\
from torch import nn

from shop.ops import repeated


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64))

    def forward(self, x):
        return repeated(self.body, x)


def build():
    return Net()


def function(x):
    return repeated(lambda x: x.sin() * x.tanh(), x)
"""


def ops(repeats: int) -> str:
    """The mean of equal results, so the work grows with `repeats` and the output stays."""
    return f"def repeated(f, x):\n    return sum(f(x) for _ in range({repeats})) / {repeats}\n"


def git(folder: Path, *arguments: str) -> str:
    identity = ("-c", "user.name=xbench", "-c", "user.email=xbench@example.com")
    command = ["git", "-C", str(folder), *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder: Path, files: Mapping[str, str], subject: str = "Change") -> str:
    """Write and commit the files, in a new repository if need be. Returns the commit's hash."""
    if not (folder / ".git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--quiet", "--initial-branch=main")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", subject)
    return git(folder, "rev-parse", "HEAD")


def shop(folder: Path, repeats: int) -> str:
    files = {"shop/__init__.py": "", "shop/model.py": MODEL, "shop/ops.py": ops(repeats)}
    return commit(folder, files, "Begin")
