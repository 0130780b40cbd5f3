"""The templates, set up so that whatever a result holds comes out as plain text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from xbench.report.explanations import PASTE
from xbench.report.numbers import printable
from xbench.report.page.tables import table_of


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("xbench.report.page", "assets"),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(paste=PASTE, table_of=table_of)
    return environment.get_template(name)
