"""Render a comparison as a table for the terminal, or as Markdown for a pull request."""

from rich.text import Text

from xbench.report.comparison_text import Wording
from xbench.report.markdown import escaped, fit_to_comment, markdown_grid
from xbench.report.table import DEFAULT_WIDTH
from xbench.report.terminal import laid_out, wrapped


def comparison_table(wording: Wording, width: int = DEFAULT_WIDTH) -> Text:
    """Render a comparison for the terminal. The answer comes last, so that it stays in view."""
    notes = ((wording.untimed(), ""), (wording.differences(), ""), (wording.cautions(), "yellow"))
    blocks = [
        *(list(laid_out(grid, width)) for grid in (wording.grid(), wording.percentiles()) if grid),
        *(
            [line for text in texts for line in wrapped(text, width, style, "  ")]
            for texts, style in notes
        ),
        [line for answer in wording.answers() for line in wrapped(answer, width, "bold")],
    ]
    return Text("\n\n").join(Text("\n").join(block) for block in blocks if block)


def comparison_verdict(wording: Wording, width: int) -> Text:
    """Render only a comparison's cautions and answers, to follow a run's own table of rows."""
    cautions = [
        line for text in wording.cautions() for line in wrapped(text, width, "yellow", "  ")
    ]
    answers = [line for text in wording.answers() for line in wrapped(text, width, "bold")]
    return Text("\n").join([Text(), *cautions, *answers])


def comparison_markdown(wording: Wording) -> str:
    """Render a comparison as Markdown. The answer comes first and the smallest changes last, since
    a long comment is cut at the end."""
    lines = [line for answer in wording.answers() for line in (f"**{escaped(answer)}**", "")]
    notes = [*wording.cautions(), *wording.untimed(), *wording.differences()]
    if notes:
        lines += [*(f"- {escaped(note)}" for note in notes), ""]
    for grid in filter(None, (wording.percentiles(), wording.grid())):
        lines += [*markdown_grid(grid), ""]
    return fit_to_comment(lines)
