"""Measure, shorten and wrap text, and find fonts for names in any script."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

FONT = "DejaVu Sans"
POINTS = 8.5
_POINTS_PER_INCH = 72
_REGULAR_WEIGHTS = (400, "normal", "regular")


@cache
def _main_font() -> FT2Font:
    font = FT2Font(str(font_manager.findfont(FONT)))
    font.set_size(100, _POINTS_PER_INCH)
    return font


@cache
def _ems(character: str) -> float:
    """Return a character's width as a share of the font size, or 1 if the main font lacks it."""
    if not _main_font().get_char_index(ord(character)):
        return 1.0
    return _main_font().load_char(ord(character)).linearHoriAdvance / 2**16 / 100


@cache
def _family_with(character: str) -> str | None:
    """Return the name of an installed font that has the character, or None."""
    if _main_font().get_char_index(ord(character)):
        return FONT
    for entry in font_manager.fontManager.ttflist:
        regular = entry.style == "normal" and entry.weight in _REGULAR_WEIGHTS
        # The Last Resort font claims every character, and draws a box for it.
        if regular and not entry.name.startswith("Last Resort"):
            with suppress(OSError, RuntimeError):
                if font_manager.get_font(entry.fname).get_char_index(ord(character)):
                    return entry.name
    return None


def families(text: str) -> list[str]:
    """Return the font families that are needed to draw the text, with the main font first."""
    return list(dict.fromkeys([FONT, *filter(None, map(_family_with, text))]))


def drawable(text: str, own_fonts: bool) -> str:
    """Replace each character that cannot be drawn by its escape, since empty boxes look alike.

    `own_fonts` says that the viewer brings the fonts, as it does for SVG.
    """
    return "".join(
        c if c.isprintable() and (own_fonts or _family_with(c)) else ascii(c)[1:-1] for c in text
    )


def inches(text: str, points: float = POINTS) -> float:
    """Return the width of the text in inches, at a font size of `points`."""
    return sum(map(_ems, text)) * points / _POINTS_PER_INCH


def shortened(text: str, room: float, points: float = POINTS) -> str:
    """Shorten text to `room` inches by cutting its middle, since paths differ at both ends."""
    kept, shown = min(len(text), 200), text
    while kept > 2 and inches(shown, points) > room:
        kept -= 1
        shown = f"{text[: kept // 2]}…{text[-(kept - kept // 2) :]}"
    return shown


def wrapped(text: str, room: float, points: float = POINTS) -> Iterator[str]:
    line = ""
    for word in text.split():
        if line and inches(f"{line} {word}", points) > room:
            yield line
            line = ""
        line = f"{line} {word}".lstrip()
    if line:
        yield line
