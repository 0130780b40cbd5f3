"""Draws charts as inline SVG, in the colours of the page's light or dark theme."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

from xbench.report.charts import canvas
from xbench.report.charts.canvas import Area, Chart

_VARIABLES = {
    canvas.INK: "ink",
    canvas.MUTED: "muted",
    canvas.RULE: "rule",
    canvas.STRIPE: "stripe",
    canvas.PAPER: "paper",
    **{colour: f"series-{index}" for index, colour in enumerate(canvas.COLOURS)},
}
_COLOUR = re.compile("|".join(_VARIABLES))
_EXCESS_DIGITS = re.compile(r"(?<=\.\d\d)\d+")
_XLINK = "{http://www.w3.org/1999/xlink}href"


class Figures:
    """Draws the charts of one page. The charts share style rules, which halves their size."""

    def __init__(self) -> None:
        self._classes: dict[str, str] = {}
        self._count = 0

    def svg(self, chart: Chart) -> Markup:
        self._count += 1
        # The salt keeps the ids of two charts apart.
        with canvas.drawing("svg"), rc_context({"svg.hashsalt": str(self._count)}):
            area = Area(Figure((canvas.WIDTH, chart.height), frameon=False), "svg")
            chart.draw(area)
            root = ElementTree.fromstring(canvas.saved(area))
        for element in root.iter():
            self._tidy(element)
        # Its metadata and its rule for every element have no place in a page.
        for parent in (root, *root.findall("defs")):
            parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
        for group in list(root.iter("g")):
            hints = area.hints.get(group.attrib.pop("id", ""), ())
            marks = list(group.iter("use")) or [group]
            for mark, hint in zip(marks, hints, strict=True) if len(marks) == len(hints) else ():
                SubElement(mark, "title").text = hint
        label = area.drawable(chart.title)
        root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": label}
        return Markup(ElementTree.tostring(root, encoding="unicode"))

    def _tidy(self, element: Element) -> None:
        """Shorten an SVG element, and move its inline style into a shared CSS class."""
        element.tag, element.tail = element.tag.rpartition("}")[2], None
        if element.tag != "text":
            element.text = None
        attributes = element.attrib
        if _XLINK in attributes:
            attributes["href"] = attributes.pop(_XLINK)
        for name in attributes.keys() & {"d", "x", "y", "transform"}:
            attributes[name] = " ".join(_EXCESS_DIGITS.sub("", attributes[name]).split())
        if "fill" in attributes:
            attributes["style"] = f"fill: {attributes.pop('fill')}; {attributes.get('style', '')}"
        if style := attributes.pop("style", None):
            if "url(" in style:  # a hatch, whose id no other chart shares
                attributes["style"] = _themed(style)
            else:
                attributes["class"] = self._classes.setdefault(style, f"s{len(self._classes)}")

    def style_sheet(self) -> Markup:
        """Return the CSS rules that the charts drawn so far need."""
        return Markup("\n".join(f".{n}{{{_themed(style)}}}" for style, n in self._classes.items()))


def _themed(style: str) -> str:
    return _COLOUR.sub(lambda match: f"var(--{_VARIABLES[match.group()]})", style)
