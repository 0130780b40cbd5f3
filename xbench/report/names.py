"""Give a result's targets short names, in place of ids that hold paths and settings."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any, cast

from xbench.results.schema import Document

# These settings are shown by their values alone, which explain themselves.
_PLAIN_SETTINGS = ("quantize", "dtype", "layout", "device")
_LONGEST_VALUE = 24


def short_names(ids: Sequence[str]) -> dict[str, str]:
    """Return a short name for each target id. The ids are kept if the short names would not tell
    them apart."""
    codes, specs = zip(*map(_code_and_spec, ids), strict=True)
    if all(specs) and len(set(codes)) == 1 and len(set(specs)) > 1:
        codes = ("",) * len(ids)
    names = [
        "@".join(filter(None, [code, _short_spec(spec)]))
        for code, spec in zip(_short_paths(codes), specs, strict=True)
    ]
    is_clear = len(set(names)) == len(ids) and all(names)
    return dict(zip(ids, names if is_clear else ids, strict=True))


def _code_and_spec(target: str) -> tuple[str, str]:
    """Split a target id, such as `model.py:build@torch:compile`, into its code and its spec.

    A suite's target has no code, and a race's may have no spec. An id with neither `@` nor `=` is
    returned as code.
    """
    found = re.fullmatch(r"([^=]+?)@([A-Za-z][\w-]*(?:[:#].*)?)", target)
    if found:
        return found[1], found[2]
    return ("", target) if "=" in target else (target, "")


def _short_paths(codes: Sequence[str]) -> list[str]:
    """Shorten file paths to the last folder and the file name, less the parts that all share."""
    paths = {code: PurePosixPath(code).parts for code in codes if re.search(r"\.\w+(:|$)", code)}
    parts = [tuple(p for p in own if p not in ("..", "/")) for own in paths.values()]
    folders = zip(*(own[:-1] for own in parts), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    short = {code: own[shared:] for code, own in zip(paths, parts, strict=True)}
    is_one_name = len(paths) == len(set(codes)) > 1 and len({own[-1] for own in parts}) == 1
    if is_one_name and all(len(own) > 1 for own in short.values()):
        short = {code: own[:-1] for code, own in short.items()}
    return ["/".join(short[code][-2:]) if code in short else code for code in codes]


def _short_spec(spec: str) -> str:
    """Shorten a spec such as `torch:compile:dtype=bfloat16` to `torch compile bfloat16`."""
    framework, *settings = re.split(r":(?!\d+(?::|$))", spec)
    if not any("=" in setting for setting in settings):
        return spec
    return " ".join([framework, *map(_short_setting, settings)])


def _short_setting(setting: str) -> str:
    key, equals, value = setting.partition("=")
    if not equals or key in _PLAIN_SETTINGS:
        return value or key
    path = PurePosixPath(value)
    if key == "python":
        return path.parents[1].name if path.parent.name == "bin" else path.name
    if key == "plugin":
        return path.stem
    value = path.name if "/" in value else value
    value = value if len(value) <= _LONGEST_VALUE else f"…{value[-_LONGEST_VALUE:]}"
    return f"{key.removeprefix('env.')}={value}"


def for_reading(documents: Sequence[Document], title: str | None = None) -> list[Document]:
    """Return copies of the results for display, with short target names and the given title."""
    ids = list(dict.fromkeys(t["id"] for document in documents for t in document["targets"]))
    names = {old: new for old, new in short_names(ids).items() if old != new}
    found = [_renamed(document, names) if names else document.copy() for document in documents]
    # Where all run the same code, that is what the report is about.
    codes = {_code_and_spec(target)[0] for target in ids}
    subject = codes.pop() if len(codes) == 1 and all("@" in one for one in ids) else None
    for document in found:
        own = title or document["options"].get("title")
        document["options"] = {**document["options"], "title": own, "subject": subject}
    return found


def _renamed(document: Document, names: Mapping[str, str]) -> Document:
    """Return a copy of a result with its targets renamed, also inside messages and warnings."""
    # The longest ids must match first, since an id that is not renamed may begin with one that is.
    ids = sorted({*names, *(target["id"] for target in document["targets"])}, key=len)
    pattern = re.compile("|".join(map(re.escape, reversed(ids))))

    def within(text: Any) -> Any:
        return text and pattern.sub(lambda found: names.get(found[0], found[0]), text)

    def of_row(row: Mapping[str, Any]) -> dict[str, Any]:
        found = {**row, "target": names.get(row["target"], row["target"])}
        if row.get("message"):
            found["message"] = within(row["message"])
        if row.get("findings"):
            found["findings"] = [{**one, "text": within(one["text"])} for one in row["findings"]]
        return found

    def of_target(target: Mapping[str, Any]) -> dict[str, Any]:
        found = {**target, "id": names.get(target["id"], target["id"]), "full_id": target["id"]}
        if tuning := target.get("tuning"):
            found["tuning"] = {**tuning, "of": names.get(tuning["of"], tuning["of"])}
        return found

    changes = {
        "targets": list(map(of_target, document["targets"])),
        "rows": list(map(of_row, document["rows"])),
        "host_profiles": list(map(of_row, document.get("host_profiles", []))),
        "warnings": list(map(within, document["warnings"])),
    }
    return cast(Document, {**document, **changes})
