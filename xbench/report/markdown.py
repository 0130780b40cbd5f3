"""A result as Markdown that fits a pull-request comment."""

import re
from collections.abc import Iterable

from xbench.report.answer import answers, context, problems, unequal_settings
from xbench.report.devices import device_grids
from xbench.report.explanations import PASTE, distinct_explanations
from xbench.report.grid import Grid, detail_grids, host_profile_grids, section_grid
from xbench.report.numbers import printable
from xbench.report.sections import Style, sections
from xbench.report.serving import flag_notes, serving_grids
from xbench.report.sources import source_grids
from xbench.report.table import legend
from xbench.report.tuning import tunings
from xbench.report.view import View

# GitHub refuses a comment of more than 65,536 characters.
_MOST_CHARACTERS = 60_000
_MOST_NOTES = 20
# An underscore inside a word means nothing to Markdown.
_SPECIAL = re.compile(r"[\\`*\[\]|$~#@]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\w):(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escaped(text: str) -> str:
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
        indent = "&emsp;" * grid.depths[index] if grid.depths else ""
        lines.append(line([indent + label, *map(escaped, texts[1:])]))
    return lines + (["", escaped(grid.note)] if grid.note else [])


def within_comment(lines: Iterable[str], ending: str = "") -> str:
    kept, room = [], _MOST_CHARACTERS - len(ending)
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


def render_markdown(view: View, style: Style) -> str:
    lines = [line for answer in answers(view) for line in (f"**{escaped(answer)}**", "")]
    notes = [*unequal_settings(view), *problems(view), *view.document["warnings"]]
    notes += flag_notes(view)
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"... and {len(notes) - _MOST_NOTES} more"]
    lines += [*(f"- {escaped(note)}" for note in notes), ""] if notes else []
    for passage in (*tunings(view), *distinct_explanations(view)):
        lines += [f"**{escaped(passage.title)}**", "", *(f"- {escaped(p)}" for p in passage.points)]
        lines += ["", escaped(passage.command), ""] if passage.command else [""]
        if passage.program:
            lines += [PASTE, "", *(f"    {printable(line)}" for line in passage.program), ""]
        for grid in passage.grids:
            lines += [*markdown_grid(grid), ""]
    grids = [
        section_grid(view, s, list(view.targets), s.phases, True) for s in sections(view, style)
    ]
    grids += [
        *source_grids(view),
        *detail_grids(view, style.details),
        *serving_grids(view, style.details),
    ]
    for grid in [*grids, *device_grids(view, style.details), *host_profile_grids(view)]:
        lines += [*markdown_grid(grid), ""]
    footer = escaped(" ".join([f"{context(view)}.", *legend(view)]))
    return within_comment(lines, f"\n{footer}\n\n    {printable(view.document['command'])[:2000]}")
