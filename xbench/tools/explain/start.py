"""Choose the rows of a result to explain, and the explainer that fits a suite or a race."""

from collections.abc import Sequence

from xbench.engine.options import Options
from xbench.errors import InputError
from xbench.results.schema import Document
from xbench.tools.explain.choice import questions
from xbench.tools.explain.own_code.run import RaceExplainer
from xbench.tools.explain.run import Explainer
from xbench.workloads.code.reopening import RaceCall


def explainer_for(
    document: Document,
    name: str,
    only: Sequence[str],
    layers: Sequence[str],
    options: Options,
    call: RaceCall,
) -> Explainer | RaceExplainer:
    """Return the explainer for a suite's or a race's result. `name` is what errors call the result,
    and `call` holds a race's Python objects."""
    if "profile" in document["options"]:
        raise InputError(
            f"{name}: a profile has no code to run again; race the model, and explain that result"
        )
    is_race = "race" in document["options"]
    if is_race and "bisect" in document:
        raise InputError(
            f"{name}: it is a bisection; check out the commit that it names, race the code with "
            "--against HEAD~1, and explain that result"
        )
    try:
        asked = questions(document, only, layers)
        if not is_race:
            return Explainer(document, asked, options)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return RaceExplainer(document, name, asked, options, call)
