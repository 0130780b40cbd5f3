"""Does a race catch a port's mistakes, and name the module and the cause?

python -m benchmarks.porting_mistakes

With SMALL=1 it uses the small models. Exits 1 if one is missed.
"""

import sys
from typing import NamedTuple

import xbench
from benchmarks import ports

_NAMES = {"gpt": "Gpt", "resnet": "ResNet"}


class Mistake(NamedTuple):
    model: str
    port: str
    name: str
    # What the message must hold. The module is the baseline's.
    module: str
    cause: str

    def __str__(self) -> str:
        return f"{self.name} in {self.port}"


_BLOCK = "blocks.1"
MISTAKES = [
    *(
        Mistake("gpt", port, "eps", f"{_BLOCK}.norm2", "eps")
        for port in ("linen", "nnx", "keras@tf")
    ),
    *(
        Mistake("gpt", port, "gelu", f"{_BLOCK}.gelu", "tanh form")
        for port in ("linen", "nnx", "keras@tf")
    ),
    *(
        Mistake("resnet", port, "padding", ".conv1", "padding")
        for port in ("linen", "nnx", "keras@tf")
    ),
    *(
        Mistake("gpt", port, "gradient", f"{_BLOCK}.up", "missing gradient")
        for port in ("linen", "nnx", "keras@tf")
    ),
    Mistake("gpt", "linen", "transposed", f"{_BLOCK}.project", "used transposed"),
    Mistake("resnet", "linen", "pool", "pool (MaxPool2d)", "padding"),
]


def contenders_of(model: str, names: list[str], settings: str = "") -> tuple[dict[str, str], str]:
    """The torch model and those ports of it, and their input."""
    found = {"torch": f"benchmarks.ports.in_torch:{_NAMES[model]}"}
    for name in names:
        library, _, target = name.partition("@")
        function = "resnet" if (library, model) == ("keras", "resnet") else _NAMES[model]
        layout = ":layout=channels_last" * (model == "resnet")
        found[name] = (
            f"benchmarks.ports.in_{library}:{function}@{target or 'jax'}{layout}{settings}"
        )
    size = 32 if ports.is_small() else 224
    return found, f"3,{size},{size}" if model == "resnet" else f"{size // 2}:int64"


def names_it(mistake: Mistake) -> tuple[bool, str]:
    contenders, input = contenders_of(mistake.model, [mistake.port], f":env.MISTAKE={mistake.name}")
    rows = xbench.race(contenders, input=input, batch=2, quick=True, threads=1).rows
    message = rows[-1]["message"] or ""
    place, _, cause = message.partition("that differs")[2].partition("Likely cause")
    caught = rows[-1]["status"] == "mismatch"
    return caught and mistake.module in place and mistake.cause in cause, message


def main() -> None:
    found = []
    for mistake in MISTAKES:
        named, message = names_it(mistake)
        found.append(named)
        print(f"{mistake}: {'named' if named else 'MISSED'}: {message}", flush=True)
    print(f"{sum(found)} of {len(found)}")
    sys.exit(not all(found))


if __name__ == "__main__":
    main()
