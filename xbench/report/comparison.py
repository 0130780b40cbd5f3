"""A comparison as a table for the terminal, and as Markdown for a pull request."""

from rich.text import Text

from xbench.report.comparison_text import Wording
from xbench.report.markdown import escaped, markdown_grid, within_comment
from xbench.report.table import DEFAULT_WIDTH
from xbench.report.terminal import laid_out, wrapped


def comparison_table(wording: Wording, width: int = DEFAULT_WIDTH) -> Text:
    """The answer comes last, where the prompt leaves it in view."""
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
    """To follow a run's own table, which has the rows."""
    cautions = [
        line for text in wording.cautions() for line in wrapped(text, width, "yellow", "  ")
    ]
    answers = [line for text in wording.answers() for line in wrapped(text, width, "bold")]
    return Text("\n").join([Text(), *cautions, *answers])


def comparison_markdown(wording: Wording) -> str:
    """The answer comes first, and the smallest changes last, where a long comment is cut."""
    lines = [line for answer in wording.answers() for line in (f"**{escaped(answer)}**", "")]
    notes = [*wording.cautions(), *wording.untimed(), *wording.differences()]
    lines += [*(f"- {escaped(note)}" for note in notes), ""] if notes else []
    for grid in filter(None, (wording.percentiles(), wording.grid())):
        lines += [*markdown_grid(grid), ""]
    return within_comment(lines)
