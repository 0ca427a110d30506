"""The one place that writes HTML. A plain `str` is always text; only `Html` is markup.

An untrusted notebook loses style sheets and inline SVG, so styles are inline and pictures are
data URIs. Text inherits its colour and fills are translucent, which suits light and dark themes.
"""

from __future__ import annotations

import base64
import html
import io
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from autograd_lab.core.showable import count as count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, YELLOW, GREY = "#CC79A7", "#56B4E9", "#F0E442", "#8A8A8A"
PALETTE = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, YELLOW, GREY)
PHASE_COLOURS = {"forward": BLUE, "backward": VERMILION, "update": GREEN}
INK, PAPER = "#222222", "#FFFFFF"  # of pictures, which bring their own background

MONOSPACE = "font-family:monospace"
CELL = "padding:2px 8px;text-align:"
ALIGNMENTS = {"l": "left", "c": "center", "r": "right"}


class Html(str):
    """Text that is already markup, and is not escaped again."""


def escape(text: object) -> Html:
    """Anything as markup that shows it literally.

    >>> print(escape("a < $b"))
    a &lt; <span>$</span>b
    """
    if isinstance(text, Html):
        return text
    # MathJax does not look for a formula across elements, so these can no longer open one.
    return Html(re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(str(text))))


def join(parts: Iterable[object], separator: object = "") -> Html:
    return Html(escape(separator).join(map(escape, parts)))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """An element. Empty attributes are left out.

    >>> print(tag("b", "x < y", style="color:red"))
    <b style="color:red">x &lt; y</b>
    """
    pairs = "".join(f' {k}="{html.escape(str(v))}"' for k, v in attributes.items() if v != "")
    return Html(f"<{name}{pairs}>" + ("" if name == "img" else f"{join(children)}</{name}>"))


def code(text: object) -> Html:
    return tag("span", text, style=f"{MONOSPACE};white-space:pre-wrap")


def muted(*children: object) -> Html:
    return tag("span", *children, style="opacity:0.7")


def tint(colour: str, opacity: float = 0.18) -> str:
    """A translucent form of a colour such as "#0072B2", for backgrounds."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity:.2g})"


def badge(text: object, colour: str = GREY) -> Html:
    style = f"background-color:{tint(colour, 0.25)};border-radius:4px;padding:1px 6px"
    return tag("span", text, style=f"{style};white-space:nowrap")


def heading(title: object, *details: object) -> Html:
    """A bold title, followed by quieter details. Empty details are left out."""
    rest = join((detail for detail in details if detail), " · ")
    return tag("div", tag("b", title), muted(" · ", rest) if rest else "", style="margin:4px 0")


def note(*children: object, colour: str = GREY) -> Html:
    """A paragraph that is set off by a coloured bar."""
    style = f"border-left:4px solid {colour};background-color:{tint(colour, 0.1)}"
    return tag("div", *children, style=f"{style};padding:4px 10px;margin:4px 0")


def stack(*children: object) -> Html:
    """One under the other. Empty children are left out."""
    return tag("div", *(tag("div", child) for child in children if child))


def beside(*children: object) -> Html:
    """Side by side, wrapping where there is no room. Empty children are left out."""
    style = "display:inline-block;vertical-align:top;margin:2px 24px 2px 0;max-width:100%"
    return tag("div", *(tag("div", child, style=style) for child in children if child))


def fold(summary: object, *children: object, open: bool = False) -> Html:
    title = tag("summary", summary, style="cursor:pointer;margin:3px 0")
    return tag("details", title, *children, open="open" if open else "")


def table(header: Sequence[object], rows: Iterable[Sequence[object]], align: str = "") -> Html:
    """`align` has a letter for each column: l (the default), c or r. The header may be empty."""

    def row(name: str, cells: Sequence[object]) -> Html:
        sides = (ALIGNMENTS[letter] for letter in align.ljust(len(cells), "l"))
        return tag("tr", *(tag(name, c, style=CELL + side) for c, side in zip(cells, sides)))

    head = tag("thead", row("th", header)) if header else ""
    body = tag("tbody", *(row("td", cells) for cells in rows))
    whole = tag(
        "table", head, body, style="margin:4px 0;border-collapse:collapse;table-layout:auto"
    )
    return tag("div", whole, style="overflow-x:auto")


def image(
    data: bytes | str, alt: str, width: int | None = None, style: str = "max-width:100%"
) -> Html:
    """A picture, from the bytes of a PNG or the text of an SVG."""
    kind, content = ("svg+xml", data.encode()) if isinstance(data, str) else ("png", data)
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return tag("img", src=source, alt=alt, width=width or "", style=style)


def new_figure(width: float, height: float) -> Figure:
    """A figure, in inches, unknown to pyplot: it is safe in callbacks and never leaks."""
    from matplotlib.figure import Figure  # slow to import, and most reprs do without it

    return Figure(figsize=(width, height), layout="constrained", facecolor=PAPER)


def figure_png(figure: Figure, dpi: int = 120) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=dpi, metadata={"Software": None})
    return file.getvalue()


def figure_image(figure: Figure, alt: str, dpi: int = 120) -> Html:
    return image(figure_png(figure, dpi), alt, width=round(96 * figure.get_figwidth()))


def number(value: float, digits: int = 4) -> str:
    """A number in few characters.

    >>> number(-0.0), number(2 / 3), number(104.2, digits=2), number(3e7), number(True)
    ('0', '0.6667', '104', '3e+07', 'True')
    """
    if isinstance(value, int):
        return str(value)
    text = f"{value + 0.0:.{digits}g}"
    return f"{value:.0f}" if "e+" in text and abs(value) < 1e6 else text


def more(n: int, noun: str) -> Html:
    """Says how many were left out of a list, if any were."""
    return muted(f"and {n:,} more {noun}{'s' * (n != 1)}") if n > 0 else Html()


def byte_size(n: float) -> str:
    """A number of bytes in the unit that suits it.

    >>> byte_size(24), byte_size(113_804)
    ('24 B', '113.8 kB')
    """
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if n >= size:
            return f"{n / size:.1f} {unit}"
    return f"{n:.0f} B"


def shorten(text: str, length: int = 40) -> str:
    """A name on one line of bounded length, with control characters spelled out."""
    line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[: length + 1])
    return line if len(line) <= length else line[: length - 1] + "…"


def mime(text: str, markup: Html) -> dict[str, str]:
    """What `_repr_mimebundle_` returns."""
    return {"text/plain": text, "text/html": str(markup)}
