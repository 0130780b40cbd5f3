"""Loads the HTML templates, set up so that text from a result is never read as markup."""

import gzip
from base64 import b64encode
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from xbench.report.explanations import PASTE_PROMPT
from xbench.report.numbers import printable
from xbench.report.page.tables import MOST_SHOWN_ROWS, table_of


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _compressed(html: str) -> str:
    return b64encode(gzip.compress(html.encode(errors="replace"), 6, mtime=0)).decode()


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
    environment.globals.update(paste=PASTE_PROMPT, table_of=table_of, most_rows=MOST_SHOWN_ROWS)
    environment.filters["compressed"] = _compressed
    return environment.get_template(name)
