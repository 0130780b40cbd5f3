"""One sentence on what the check of a race compared, and how closely that agreed."""

from collections import Counter

from xbench.errors import first_names
from xbench.report.choice import is_lowered
from xbench.results.schema import BY_CUSTOM, BY_TOLERANCE, UNCHECKED, Document

_NOUNS = {
    "outputs": ("output", "outputs"),
    "gradients": ("gradient", "gradients"),
    "arguments": ("changed argument", "changed arguments"),
    "state": ("array of state", "arrays of state"),
}


def what_agreed(document: Document) -> list[str]:
    """Empty for a suite, and for a race in which no contender has passed against another."""
    compared = {one["name"]: one.get("compared", {}) for one in document["suite"]["benchmarks"]}
    passed = [
        row
        for row in document["rows"]
        if row["ratio"] and row["check"] != UNCHECKED and row["scope"] == "network"
        if row["phase"] in compared[row["benchmark"]] and not is_lowered(row)
    ]
    if not passed:
        return []
    targets = list(dict.fromkeys(row["target"] for row in passed))
    # The sentence must hold for all whom it names.
    phases = set.intersection(*({r["phase"] for r in passed if r["target"] == t} for t in targets))
    counts = Counter[str]()
    for row in (row for row in passed if row["phase"] in phases):
        counts |= Counter(compared[row["benchmark"]][row["phase"]])
    things = [
        f"{count} {_NOUNS[kind][count > 1]}" for kind, count in counts.items() if kind in _NOUNS
    ]
    if not things:
        return []
    listed = f"{', '.join(things[:-1])} and {things[-1]}" if things[1:] else things[0]
    error = max(row["check_error"] or 0.0 for row in passed)
    closely = f"within {error:.2g} (relative L2 error)" if error else "exactly"
    if passed[0]["check"] == BY_CUSTOM:
        closely = f"by {document['options'].get('compare_by')}"
    elif passed[0]["check"] == BY_TOLERANCE:
        closely += f", where --tolerance allows {document['options'].get('tolerance', 0):g}"
    verb = "agree" if targets[1:] else "agrees"
    return [f"Checked: in {listed}, {first_names(targets)} {verb} with the baseline {closely}."]
