"""The one place that writes DOT labels, and the look that all drawings share."""

from __future__ import annotations

import html
from collections.abc import Sequence

import graphviz

from autograd_lab.display import markup
from autograd_lab.display.markup import BLUE, GREY, INK, ORANGE, PAPER, PURPLE, SKY, VERMILION

FONT = "Helvetica,Arial,Liberation Sans,sans-serif"  # the first three are equally wide
FONT_SIZE, SMALL = 12, 10.5
QUIET = "#666666"  # for text that matters less
FADED = "#B8B8B8"  # for a branch that was not taken
LINE = "#555555"

# A role differs from the others in shape, so that no colour is needed to tell it.
ROLES = {
    "input": ("ellipse", SKY),
    "target": ("hexagon", PURPLE),
    "parameter": ("cylinder", ORANGE),
    "constant": ("note", GREY),
    "op": ("box", BLUE),
    "output": ("box", BLUE),
    "loss": ("octagon", VERMILION),
    "folded": ("box3d", BLUE),
}


def new_graph(**attributes: str) -> graphviz.Digraph:
    font = {"fontname": FONT, "fontsize": str(FONT_SIZE), "fontcolor": INK}
    return graphviz.Digraph(
        graph_attr={"bgcolor": PAPER, "pad": "0.12", **font, **attributes},
        node_attr={**font, "width": "0.3", "height": "0.3", "margin": "0.1,0.04"},
        edge_attr={**font, "color": LINE, "arrowsize": "0.6"},
    )


def pale(colour: str, strength: float = 0.14) -> str:
    """A colour mixed with white."""
    channels = (round(255 - strength * (255 - c)) for c in bytes.fromhex(colour[1:]))
    return f"#{bytes(channels).hex()}"


def look(role: str, dead: bool = False) -> dict[str, str]:
    """The attributes of a node with this role."""
    shape, colour = ROLES[role]
    style = ["filled"] + ["rounded"] * (shape == "box") + ["dashed"] * dead
    return {
        "shape": shape,
        "style": ",".join(style),
        "color": FADED if dead else colour,
        "fillcolor": PAPER if dead else pale(colour),
        "peripheries": "2" if role == "output" else "1",
    } | ({"margin": "0.18,0.08"} if role == "folded" else {})  # its side faces take up room


def text(
    words: str, colour: str = INK, size: float = FONT_SIZE, bold: bool = False, length: int = 60
) -> str:
    """A piece of a label. Graphviz reads a backslash as an escape even here."""
    safe = html.escape(markup.shorten(words, length)).replace("\\", "\\\\") or " "
    return f'<font color="{colour}" point-size="{size}">{f"<b>{safe}</b>" if bold else safe}</font>'


def label(*lines: str) -> str:
    """Pieces made by `text`, one under the other."""
    rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines if line)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def left_label(lines: Sequence[str], width: float = 0) -> str:
    """The same, flush left in a cell that is at least `width` wide."""
    rows = "".join(f'<tr><td align="left" width="{width:.0f}">{line}</td></tr>' for line in lines)
    return f'<<table border="0" cellspacing="0" cellpadding="0">{rows}</table>>'


def panel(lines: Sequence[str]) -> str:
    """Pieces made by `text`, flush left on white, as one line of a `label`."""
    rows = "".join(f'<tr><td align="left">{line}</td></tr>' for line in lines)
    look = f'border="1" color="{FADED}" bgcolor="{PAPER}" cellborder="0" cellspacing="0"'
    return f'<table {look} cellpadding="2">{rows}</table>' if lines else ""


def text_width(words: str, size: float = FONT_SIZE) -> float:
    """About how wide Helvetica sets this."""

    def width(c: str) -> float:
        if c in "fijlrt.,:;'!|()[] ":
            return 0.3
        return 0.95 if c in "mwMW%@" or ord(c) > 0x2000 else 0.72 if c.isupper() else 0.57

    return size * sum(map(width, words))


def shape_text(shape: Sequence[object] | None) -> str:
    """A shape in few characters.

    >>> shape_text((32, 10)), shape_text(()), shape_text(None)
    ('32×10', 'scalar', 'shape unknown')
    """
    return "shape unknown" if shape is None else "×".join(map(str, shape)) or "scalar"
