"""Render a result as Markdown that fits in a pull-request comment."""

import re
from collections.abc import Iterable, Sequence

from xbench.report.content import content_of
from xbench.report.explanations import PASTE_PROMPT
from xbench.report.grid import REPEAT_MARK, Grid, section_grid
from xbench.report.numbers import printable
from xbench.report.sections import Style
from xbench.report.view import View

# GitHub refuses a comment of more than 65,536 characters.
_MAX_CHARACTERS = 60_000
_MAX_NOTES = 20
# An underscore inside a word means nothing to Markdown.
_SPECIAL = re.compile(r"[\\`*\[\]|$~#@]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\w):(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escaped(text: str) -> str:
    """Escape text so that GitHub shows it literally, with no markup, mentions or links."""
    return _SPECIAL.sub(r"\\\g<0>", printable(text).translate(_ENTITIES))


def markdown_grid(grid: Grid) -> list[str]:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    columns = grid.columns
    lines = [f"**{escaped(grid.title)}**", ""] if grid.title else []
    lines.append(line(escaped(f"{column.group} {column.title}".strip()) for column in columns))
    lines.append(line("--:" if column.right else ":--" for column in columns))
    for index, texts in enumerate(zip(*(column.texts for column in columns), strict=True)):
        label = f"**{escaped(texts[0])}**" if index in grid.strong else escaped(texts[0])
        if index in grid.repeats:
            label += f" {REPEAT_MARK}"
        indent = "&emsp;" * grid.depths[index] if grid.depths else ""
        lines.append(line([indent + label, *map(escaped, texts[1:])]))
    if grid.note:
        lines += ["", escaped(grid.note)]
    return lines


def fit_to_comment(lines: Iterable[str], ending: str = "") -> str:
    """Join as many lines as fit in a GitHub comment, and then `ending`, which is always kept."""
    kept = []
    room = _MAX_CHARACTERS - len(ending)
    for line in lines:
        room -= len(line) + 1
        if room < 0:
            kept += [
                "",
                "The rest is left out to fit a comment; the HTML and CSV reports hold all.",
            ]
            break
        kept.append(line)
    return "\n".join([*kept, ending]).rstrip() + "\n"


def _bullets(texts: Sequence[str]) -> list[str]:
    shown = list(texts[:_MAX_NOTES])
    if len(texts) > _MAX_NOTES:
        shown.append(f"... and {len(texts) - _MAX_NOTES} more")
    return [*(f"- {escaped(text)}" for text in shown), ""] if shown else []


def render_markdown(view: View, style: Style) -> str:
    content = content_of(view, style)
    title = view.document["options"].get("title")
    lines = [f"### {escaped(title)}", ""] if title else []
    lines += [line for answer in content.answers for line in (f"**{escaped(answer)}**", "")]
    lines += _bullets([*content.findings, *content.caveats, *content.warnings])
    for passage in (*content.tunings, *content.explanations):
        lines += [f"**{escaped(passage.title)}**", "", *(f"- {escaped(p)}" for p in passage.points)]
        lines += ["", escaped(passage.command), ""] if passage.command else [""]
        if passage.program:
            lines += [PASTE_PROMPT, "", *(f"    {printable(line)}" for line in passage.program), ""]
        for grid in passage.grids:
            lines += [*markdown_grid(grid), ""]
    timings = [section_grid(view, s, list(view.targets), s.phases, True) for s in content.sections]
    for grid in [*content.choice, *timings, *content.other_grids]:
        lines += [*markdown_grid(grid), ""]
    lines += _bullets(content.minor_warnings)
    footer = escaped(f"{content.context}. {content.legend}".strip())
    return fit_to_comment(lines, f"\n{footer}\n\n    {printable(view.document['command'])[:2000]}")
