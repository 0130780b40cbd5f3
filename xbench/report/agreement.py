"""Write the sentence that says what a race's check compared, and how closely it agreed."""

from collections import Counter

from xbench.errors import all_names, first_names
from xbench.report.choice import is_lower_precision
from xbench.results.schema import BY_CUSTOM, BY_TOLERANCE, UNCHECKED, Document

_NOUNS = {
    "outputs": ("output", "outputs"),
    "gradients": ("gradient", "gradients"),
    "arguments": ("changed argument", "changed arguments"),
    "state": ("array of state", "arrays of state"),
}


def agreement_sentences(document: Document) -> list[str]:
    """Return a sentence on what a race's check compared, and how closely the contenders agreed.

    The list is empty for a suite, and for a race in which no contender passed against another.
    """
    compared = {one["name"]: one.get("compared", {}) for one in document["suite"]["benchmarks"]}
    passed = [
        row
        for row in document["rows"]
        if row["ratio"] and row["check"] != UNCHECKED and row["scope"] == "network"
        if row["phase"] in compared[row["benchmark"]] and not is_lower_precision(row)
    ]
    if not passed:
        return []
    targets = list(dict.fromkeys(row["target"] for row in passed))
    # The sentence must hold for every target that it names, so only shared phases count.
    phases = set.intersection(*({r["phase"] for r in passed if r["target"] == t} for t in targets))
    counts = Counter[str]()
    for row in passed:
        if row["phase"] in phases:
            counts |= Counter(compared[row["benchmark"]][row["phase"]])
    things = []
    for kind, count in counts.items():
        if kind in _NOUNS:
            singular, plural = _NOUNS[kind]
            things.append(f"{count} {plural if count > 1 else singular}")
    if not things:
        return []
    listed = all_names(things)
    error = max(row["check_error"] or 0.0 for row in passed)
    closely = f"within {error:.2g} (relative L2 error)" if error else "exactly"
    if passed[0]["check"] == BY_CUSTOM:
        closely = f"by {document['options'].get('compare_by')}"
    elif passed[0]["check"] == BY_TOLERANCE:
        closely += f", where --tolerance allows {document['options'].get('tolerance', 0):g}"
    verb = "agree" if len(targets) > 1 else "agrees"
    return [f"Checked: in {listed}, {first_names(targets)} {verb} with the baseline {closely}."]
