"""A result in a notebook: its table as HTML, and its rows as a DataFrame."""

from copy import deepcopy
from typing import Any

from xbench.installation import pip_install
from xbench.report.answer import answers, context, problems, unequal_settings
from xbench.report.explanations import distinct_explanations
from xbench.report.grid import detail_grids, section_grid
from xbench.report.page.tables import table_of
from xbench.report.page.templates import template
from xbench.report.sections import Style, sections
from xbench.report.sources import source_grids
from xbench.report.table import legend
from xbench.report.tuning import tunings
from xbench.report.view import View
from xbench.results.schema import MEASURED_FIELDS, Document


def render_notebook(document: Document) -> str:
    view = View(document)
    grids = [
        section_grid(view, s, list(view.targets), s.phases, True) for s in sections(view, Style())
    ]
    return template("notebook.html").render(
        answers=answers(view),
        notes=[*unequal_settings(view), *problems(view), *document["warnings"]],
        passages=[*tunings(view), *distinct_explanations(view)],
        tables=[
            table_of(grid) for grid in [*grids, *source_grids(view), *detail_grids(view, False)]
        ],
        footer=" ".join([f"{context(view)}.", *legend(view)]),
    )


def data_frame(document: Document) -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError(f"to_pandas() needs pandas; run: {pip_install('pandas')}") from error
    rows = deepcopy(document["rows"])  # the frame's lists must not be the result's
    return pandas.DataFrame(rows, columns=None if rows else MEASURED_FIELDS)
