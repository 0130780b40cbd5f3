"""Shows a result in a notebook, as an HTML table or as a DataFrame."""

from copy import deepcopy
from typing import Any

from xbench.installation import pip_install
from xbench.report.content import content_of
from xbench.report.grid import section_grid
from xbench.report.page.tables import table_of
from xbench.report.page.templates import template
from xbench.report.sections import Style
from xbench.report.view import View
from xbench.results.schema import MEASURED_FIELDS, Document


def render_notebook(document: Document) -> str:
    view = View(document)
    content = content_of(view, Style())
    timings = [section_grid(view, s, list(view.targets), s.phases, True) for s in content.sections]
    return template("notebook.html").render(
        title=document["options"].get("title"),
        answers=content.answers,
        notes=[*content.findings, *content.caveats, *content.warnings, *content.minor_warnings],
        passages=[*content.tunings, *content.explanations],
        tables=[table_of(grid) for grid in [*content.choice, *timings, *content.other_grids]],
        footer=f"{content.context}. {content.legend}",
    )


def data_frame(document: Document) -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError(f"to_pandas() needs pandas; run: {pip_install('pandas')}") from error
    rows = deepcopy(document["rows"])  # the frame's lists must not be the result's
    return pandas.DataFrame(rows, columns=None if rows else MEASURED_FIELDS)
