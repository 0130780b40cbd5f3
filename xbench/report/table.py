"""Render a result as tables for the terminal."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from rich.text import Text

from xbench.report.choice import choice_grids, is_only_choice
from xbench.report.content import content_of
from xbench.report.explanations import PASTE_PROMPT, Passage
from xbench.report.grid import Grid, section_grid
from xbench.report.numbers import printable
from xbench.report.sections import Section, Style, sections
from xbench.report.sources import translation_warnings
from xbench.report.terminal import fits, laid_out, split_to_width, wrapped
from xbench.report.view import View

DEFAULT_WIDTH = 80


def render_table(view: View, style: Style, width: int = DEFAULT_WIDTH) -> Text:
    """Render a result's report for the terminal, with the answer last so that it stays in view.

    The run's warnings are left out, since the caller prints them to standard error.
    """
    content = content_of(view, style)

    def paragraphs(texts: Iterable[str], look: str = "", indent: str = "") -> list[Text]:
        return [line for text in texts for line in wrapped(text, width, look, indent)]

    grids = [
        *(part for grid in content.choice for part in split_to_width(grid, width)),
        *(grid for section in content.sections for grid in _fitted(view, section, width)),
        *(part for grid in content.other_grids for part in split_to_width(grid, width)),
    ]
    # A reader must see these before any time.
    first = translation_warnings(view)
    blocks = [
        paragraphs([view.document["options"].get("title") or ""], "bold"),
        paragraphs(first, "bold yellow"),
        paragraphs([content.context]),
        *(list(laid_out(grid, width)) for grid in grids),
        paragraphs([content.legend], "dim") + paragraphs(content.caveats, "yellow", "  "),
        *_passages([*content.explanations, *content.tunings], width),
        paragraphs([text for text in content.answers if text not in first], "bold")
        + paragraphs(content.findings),
    ]
    return _joined(blocks)


def render_sections(view: View, style: Style, width: int) -> Text:
    """Render only the tables of times and ratios, without the report's sentences."""
    grids = [part for grid in choice_grids(view) for part in split_to_width(grid, width)]
    if not is_only_choice(view):
        grids += [grid for one in sections(view, style) for grid in _fitted(view, one, width)]
    return _joined(list(laid_out(grid, width)) for grid in grids)


def render_passages(passages: Iterable[Passage], width: int) -> Text:
    return _joined(_passages(passages, width))


def _passages(passages: Iterable[Passage], width: int) -> Iterator[list[Text]]:
    for passage in passages:
        points = (wrapped(f"- {point}", width, indent="  ") for point in passage.points)
        # What is to be copied stays on one line.
        command = [Text(f"    {printable(passage.command)}")] if passage.command else []
        yield [*wrapped(passage.title, width, "bold"), *chain(*points), *command]
        if passage.program:
            yield [
                Text(PASTE_PROMPT),
                *(Text(f"    {printable(line)}") for line in passage.program),
            ]
        yield from (list(laid_out(grid, width)) for grid in passage.grids)


def _joined(blocks: Iterable[list[Text]]) -> Text:
    return Text("\n\n").join(Text("\n").join(block) for block in blocks if block)


def _fitted(view: View, section: Section, width: int) -> Iterator[Grid]:
    """Yield a section as one table if it fits the width. Otherwise split it by target, or by phase,
    or by both."""
    everyone = [list(view.targets)]
    phases = section.phases
    pairs = [[view.baseline, rival] for rival in view.rivals] or everyone
    apart = [[phase] for phase in phases] if not section.merged else [phases]
    # The layouts to try, in order: groups of targets, groups of phases, whether each phase has a
    # ratio, and whether labels may be squeezed. The last is used even if it does not fit.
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
    note = max((grid.note for grid in grids), key=len)
    for index, grid in enumerate(grids):
        is_last = index == len(grids) - 1
        yield replace(grid, title="" if index else grid.title, note=note if is_last else "")
