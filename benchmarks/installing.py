"""Install the last commit in each way that the README gives, and run the main job.

python -m benchmarks.installing FOLDER [make|wheel|git]...
"""

import sys
from pathlib import Path

from benchmarks.shared import output_of, seconds_of

_ROOT = Path(__file__).parents[1]
_UNWANTED = {"tensorflow", "ray", "mlx", "pytest", "ruff", "mypy", "hypothesis"}


def _report(way: str, environment: Path, installing: float, running: float) -> None:
    size = int(output_of("du", "-sk", environment).split()[0]) * 1024
    print(
        f"{way}: {size / 1e9:.2f} GB in {installing:.0f} s, and {running:.0f} s to run", flush=True
    )
    if found := _UNWANTED & {path.name for path in environment.glob("lib/*/site-packages/*")}:
        sys.exit(f"it installs {', '.join(found)}")


def with_make(folder: Path) -> None:
    output_of("git", "clone", _ROOT, clone := folder / "clone")
    installing = seconds_of("make", ".venv/runnable", folder=clone)
    _report("make run", clone / ".venv", installing, seconds_of("make", "run", folder=clone))


def with_pip(way: str, folder: Path) -> None:
    output_of(sys.executable, "-m", "venv", environment := folder / way)
    pip, source = environment / "bin" / "pip", f"git+file://localhost{_ROOT}"
    if way == "wheel":
        output_of(pip, "wheel", "--no-deps", "--wheel-dir", folder, source)
        source = next(folder.glob("xbench_dl-*.whl")).as_uri()
    wanted = f"xbench-dl[torch,jax] @ {source}"
    installing = seconds_of(pip, "install", "--constraint", _ROOT / "constraints.txt", wanted)
    job = ("run", "cifar10", "--framework", "torch,jax")
    running = seconds_of(environment / "bin" / "xbench", *job, folder=folder)
    _report(way, environment, installing, running)


def main(name: str, *ways: str) -> None:
    folder = Path(name).resolve()
    for way in ways or ("make", "wheel", "git"):
        with_make(folder) if way == "make" else with_pip(way, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
