"""Read a suite from a file, a bundled name or a one-off convolution."""

from pathlib import Path
from typing import Any

from xbench.errors import InputError, unknown
from xbench.spec.decoding import read_text
from xbench.spec.document import parse
from xbench.spec.models import Block, Layer, Network, Suite
from xbench.spec.place import Place
from xbench.spec.shorthand import is_shorthand, shorthand_suite


def bundled_suites() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # An editable install leaves the folder beside the package.
    folder = package / "suites" if (package / "suites").is_dir() else package.parent / "suites"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def is_file(source: str | Path) -> bool:
    try:
        return Path(source).exists() and not Path(source).is_dir()
    except (OSError, ValueError):
        return False


def read_suite(source: str | Path) -> Suite:
    """Read a suite from a path, a bundled name or a shorthand such as i3x128,k96x11.

    Its keys are checked here, and its layers when it is resolved.
    """
    bundled, name = bundled_suites(), str(source)
    if is_file(source):
        return _from_file(Path(source))
    if name in bundled:
        return _from_file(bundled[name])
    if is_shorthand(name):
        return shorthand_suite(name)
    hint = unknown("bundled suite", Path(name).stem, bundled)
    raise InputError(f"{name}: no such suite file, and an {hint}")


def _from_file(path: Path) -> Suite:
    return parse_suite(read_text(path), path)


def parse_suite(text: str, path: Path) -> Suite:
    document = parse(text, str(path))
    place = Place(str(path), {} if document is None else document)
    if not isinstance(document, dict):
        found = "empty" if document is None else "not a mapping of keys"
        raise place.error(f"the file is {found}; a suite starts with `benchmarks:` and a list")
    data = {"name": path.stem, **document}
    if isinstance(data.get("benchmarks"), list):
        data["benchmarks"] = [
            _benchmark(entry, place.at("benchmarks", index))
            for index, entry in enumerate(data["benchmarks"])
        ]
    if isinstance(data.get("blocks"), dict):
        data["blocks"] = {
            name: place.at("blocks", name)
            .about(f"block {name!r}")
            .validate(Block, _block_keys(block))
            for name, block in data["blocks"].items()
        }
    suite = place.validate(Suite, data)
    suite._place = place
    return suite


def _block_keys(block: Any) -> Any:
    return block if isinstance(block, dict) else {"layers": block}


def _benchmark(entry: Any, place: Place) -> Network | Layer:
    if not isinstance(entry, dict):
        raise place.error("a benchmark is a mapping with `input`, and `layers` or `op`")
    place = place.about(f"benchmark {entry['name']!r}" if "name" in entry else "")
    if "op" in entry and "layers" in entry:
        raise place.error("has both `op` and `layers`; a Layer has the first, a Network the second")
    if "op" in entry:
        return place.validate(Layer, entry)
    return place.validate(Network, entry, other_keys=["op"])
