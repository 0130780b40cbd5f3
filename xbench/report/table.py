"""A result as tables for the terminal."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from rich.text import Text

from xbench.report.answer import answers, context, problems, unequal_settings
from xbench.report.devices import device_grids
from xbench.report.explanations import PASTE, Passage, distinct_explanations
from xbench.report.grid import (
    DOUBT_MARK,
    DOUBTS,
    Grid,
    detail_grids,
    host_profile_grids,
    section_grid,
)
from xbench.report.numbers import printable
from xbench.report.sections import Section, Style, sections
from xbench.report.serving import flag_notes, serving_grids
from xbench.report.sources import source_grids, unlike_translations
from xbench.report.terminal import fits, laid_out, wrapped
from xbench.report.tuning import tunings
from xbench.report.view import View

DEFAULT_WIDTH = 80


def legend(view: View) -> list[str]:
    rows = view.document["rows"]
    notes = []
    if any(row["ratio_low"] for row in rows):
        notes.append("A ratio is a time over the baseline's, with its 95% interval.")
    elif any(row["seconds"] for row in rows) and not any(row["seconds_low"] for row in rows):
        notes.append("One round gives no intervals and no verdicts.")
    if any(flag in DOUBTS for row in rows for flag in row["flags"]):
        notes.append(f"{DOUBT_MARK} marks a time that a warning puts in doubt.")
    return notes


def render_table(view: View, style: Style, width: int = DEFAULT_WIDTH) -> Text:
    grids = _section_grids(view, style, width)
    grids += [
        *source_grids(view),
        *detail_grids(view, style.details),
        *serving_grids(view, style.details),
    ]
    grids += [*device_grids(view, style.details), *host_profile_grids(view)]
    # A terminal has the answers at its end, but a reader must see these before any time.
    caveats = unlike_translations(view)
    findings = [answer for answer in answers(view) if answer not in caveats]
    blocks = [
        [line for text in caveats for line in wrapped(text, width, "bold yellow")],
        list(wrapped(context(view), width)),
        *(list(laid_out(grid, width)) for grid in grids),
        [
            *wrapped(" ".join(legend(view)), width, "dim"),
            *(
                line
                for text in unequal_settings(view)
                for line in wrapped(text, width, "yellow", "  ")
            ),
            *(
                line
                for text in (*flag_notes(view), *problems(view))
                for line in wrapped(text, width, "", "  ")
            ),
        ],
        *_passages([*distinct_explanations(view), *tunings(view)], width),
        [line for answer in findings for line in wrapped(answer, width, "bold")],
    ]
    return _joined(blocks)


def render_sections(view: View, style: Style, width: int) -> Text:
    """Only the times and ratios."""
    return _joined(list(laid_out(grid, width)) for grid in _section_grids(view, style, width))


def _section_grids(view: View, style: Style, width: int) -> list[Grid]:
    return [grid for section in sections(view, style) for grid in _fitted(view, section, width)]


def render_passages(passages: Iterable[Passage], width: int) -> Text:
    return _joined(_passages(passages, width))


def _passages(passages: Iterable[Passage], width: int) -> Iterator[list[Text]]:
    for passage in passages:
        points = (wrapped(f"- {point}", width, indent="  ") for point in passage.points)
        # What is to be copied stays on one line.
        command = [Text(f"    {printable(passage.command)}")] if passage.command else []
        yield [*wrapped(passage.title, width, "bold"), *chain(*points), *command]
        if passage.program:
            yield [Text(PASTE), *(Text(f"    {printable(line)}") for line in passage.program)]
        yield from (list(laid_out(grid, width)) for grid in passage.grids)


def _joined(blocks: Iterable[list[Text]]) -> Text:
    return Text("\n\n").join(Text("\n").join(block) for block in blocks if block)


def _fitted(view: View, section: Section, width: int) -> Iterator[Grid]:
    """Everything side by side if there is room; else a grid for each rival, then for each phase."""
    everyone, phases = [list(view.targets)], section.phases
    pairs = [[view.baseline, rival] for rival in view.rivals] or everyone
    apart = [[phase] for phase in phases] if not section.merged else [phases]
    choices = (
        (everyone, [phases], True, False),
        (everyone, [phases], False, False),
        (pairs, [phases], False, False),
        (everyone, apart, False, False),
        (pairs, apart, False, True),
    )
    for groups, parts, each_ratio, squeezed in choices:
        grids = [section_grid(view, section, t, p, each_ratio) for t in groups for p in parts]
        if all(fits(grid, width, squeezed) for grid in grids):
            break
    for index, grid in enumerate(grids):
        last = index == len(grids) - 1
        yield replace(grid, title="" if index else grid.title, note=grid.note if last else "")
