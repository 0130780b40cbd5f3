"""The colours, style and drawing surface that all charts share.

Positions are computed here, in inches, since matplotlib's own layout is far slower.
"""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from xbench.report.charts import lettering
from xbench.report.view import View

# At this width, text is 11 pixels high on a phone. Wider screens show several side by side.
WIDTH = 3.75
INK = "#1f2328"  # text
MUTED = "#59636e"  # secondary text
RULE = "#d1d9e0"  # axes and grid lines
STRIPE = "#f3f5f7"  # the background of every other row
PAPER = "#ffffff"  # the background
# From Okabe and Ito's palette for the colour-blind. Each target also has a marker of its own.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "os^DvPX"
# The height of a legend entry and the width of its symbol, in inches.
_KEY_HEIGHT = 0.19
_KEY_SYMBOL = 0.32
_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "text.color": INK,
    "font.family": [lettering.FONT, "sans-serif"],
    "font.sans-serif": [lettering.FONT],
    "font.size": lettering.POINTS,
    "axes.edgecolor": RULE,
    "axes.facecolor": "none",
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": RULE,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "svg.fonttype": "none",
    "svg.hashsalt": "xbench",
    "pdf.fonttype": 42,
}
# Without a date, the same result gives the same file.
_METADATA: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@dataclass(frozen=True)
class Key:
    """The colour, marker and line of one series in a chart, and its label in the legend."""

    label: str
    colour: str
    marker: str = ""
    line: str = "none"
    hollow: bool = False

    @property
    def style(self) -> dict[str, Any]:
        fill = PAPER if self.hollow else self.colour
        return {"color": self.colour, "marker": self.marker, "ls": self.line, "mfc": fill}


def target_keys(view: View) -> dict[str, Key]:
    """Assign each target the colour and the marker that it has in the charts."""
    return {
        target: Key(view.title(target), COLOURS[i % len(COLOURS)], _MARKERS[i % len(_MARKERS)])
        for i, target in enumerate(view.targets)
    }


@dataclass(frozen=True)
class Area:
    """A region of a figure to draw in. Positions are in inches from its top left corner."""

    figure: Figure
    format: str
    left: float = 0.0
    top: float = 0.0
    # What a page shows on hover: by an artist's id, a text for each of its markers.
    hints: dict[str, Sequence[str]] = field(default_factory=dict)

    def moved(self, right: float, down: float) -> "Area":
        return replace(self, left=self.left + right, top=self.top + down)

    def _at(self, x: float, y: float) -> tuple[float, float]:
        """Convert a position in this area to matplotlib's figure coordinates."""
        width, height = self.figure.get_size_inches()
        return (self.left + x) / width, 1 - (self.top + y) / height

    def drawable(self, text: str) -> str:
        return lettering.drawable(text, own_fonts=self.format == "svg")

    def text(self, x: float, y: float, text: str, room: float = WIDTH, **style: Any) -> None:
        """Draw text, shortened to `room` inches. Shortened text gets its full form as a hint."""
        text = self.drawable(text)
        shown = lettering.shortened(text, room, style.get("size", lettering.POINTS))
        if self.format != "svg":
            style["family"] = lettering.families(shown)
        artist = self.figure.text(*self._at(x, y), shown, va="center_baseline", **style)
        if shown != text:
            self.hint(artist, [text])

    def hint(self, artist: Artist, texts: Sequence[str]) -> None:
        """Record the texts that the HTML page shows on hovering over the artist's markers."""
        name = f"hint{len(self.hints)}"
        artist.set_gid(name)
        self.hints[name] = [self.drawable(text) for text in texts]

    def axes(self, left: float, top: float, right: float, bottom: float) -> Axes:
        (x0, y0), (x1, y1) = self._at(left, bottom), self._at(right, top)
        return self.figure.add_axes((x0, y0, x1 - x0, y1 - y0))

    def symbol(self, x: float, y: float, key: Key) -> None:
        """Draw a series' line and marker, as they appear in a legend."""
        xs, ys = zip(*(self._at(x + step, y) for step in (0, 0.12, 0.24)), strict=True)
        self.figure.add_artist(Line2D(xs, ys, markevery=[1], **key.style))


@dataclass(frozen=True)
class Chart:
    """A chart that is ready to draw: its texts, its legend, and a function that plots its data."""

    kind: str
    title: str
    caption: str
    keys: Sequence[Key]
    plot_height: float
    plot: Callable[[Area], None]

    @property
    def _key_columns(self) -> int:
        widest = max((lettering.inches(key.label) for key in self.keys), default=0)
        return min(max(int(WIDTH // (widest + _KEY_SYMBOL + 0.1)), 1), 4, max(len(self.keys), 2))

    @property
    def height(self) -> float:
        return self.plot_height + ceil(len(self.keys) / self._key_columns) * _KEY_HEIGHT + 0.06

    def draw(self, area: Area) -> None:
        columns = self._key_columns
        for index, key in enumerate(self.keys):
            x = index % columns * WIDTH / columns
            y = (index // columns + 0.5) * _KEY_HEIGHT
            area.symbol(x + 0.02, y, key)
            area.text(x + _KEY_SYMBOL, y, key.label, WIDTH / columns - _KEY_SYMBOL - 0.05)
        self.plot(area.moved(0, self.height - self.plot_height))


@contextmanager
def drawing(format: str) -> Iterator[None]:
    """Apply xbench's chart style within the block, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        if format == "svg":  # the text stays text, and the viewer finds a font for it
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        yield


def saved(area: Area, **options: Any) -> bytes:
    """Return the area's whole figure as the bytes of an SVG, PNG or PDF file."""
    file = io.BytesIO()
    area.figure.savefig(file, format=area.format, metadata=_METADATA.get(area.format), **options)
    return file.getvalue()
