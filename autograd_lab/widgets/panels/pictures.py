"""Small pictures that are quick enough to redraw while training runs."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from matplotlib.colors import to_rgb

from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.arrays import pixel_image
from autograd_lab.display.markup import Html, tag
from autograd_lab.training.chart import COLOURS

SHARP = "image-rendering:pixelated"


def row(*children: object, gap: int = 16) -> Html:
    style = f"display:flex;flex-wrap:wrap;align-items:baseline;gap:4px {gap}px;line-height:1.5"
    return tag("div", *children, style=style)


def titled(title: object, *children: object) -> Html:
    return tag("div", tag("div", markup.muted(title)), *children, style="align-self:flex-start")


def key(names: Iterable[object], colours: Iterable[str]) -> list[Html]:
    """A coloured dot and a name for each class."""
    return [
        tag("span", tag("span", "● ", style=f"color:{colour}"), markup.shorten(str(name)))
        for name, colour in zip(names, colours)
    ]


def bar(share: float, colour: str) -> Html:
    """A bar that is filled to a share between 0 and 1."""
    filled = tag("div", style=f"width:{share:.0%};height:8px;background:{colour}")
    return tag("div", filled, style=f"width:80px;background:{markup.tint(markup.GREY, 0.25)}")


def histogram(values: Array, bins: int = 25) -> Html:
    """The spread of some values, between their least and their greatest."""
    values = values.ravel()[:: 1 + values.size // 20_000].astype(float)
    values = values[np.isfinite(values)]
    if not values.size:
        return markup.muted("not finite")
    low, high = values.min(), values.max()
    places = (values - low) / (high - low or 1) * bins
    counts = np.bincount(places.astype(int).clip(max=bins - 1), minlength=bins)
    heights = 20 * np.sqrt(counts / counts.max())  # the root keeps rare values visible
    path = "".join(f"M{4 * i + 2} 20v-{height:.1f}" for i, height in enumerate(heights))
    bars = tag("path", d=path, style=f"stroke:{COLOURS['train']};stroke-width:3")
    ends = [
        tag(
            "span",
            markup.number(end, 2),
            style="display:inline-block;min-width:6ch;padding:0 3px;text-align:center",
        )
        for end in (low, high)
    ]
    drawing = tag("svg", bars, width=4 * bins, height=20, style="vertical-align:middle")
    return tag("span", ends[0], drawing, ends[1], style="white-space:nowrap")


def pixels(colours: Array, alt: str, style: str) -> Html:
    """A picture from rows of RGB or RGBA values between 0 and 1."""
    levels = (255 * np.nan_to_num(colours).clip(0, 1)).astype(np.uint8, order="C")
    return pixel_image(levels, alt, f"display:block;{style}")


def two_tone(values: Array, above: str, below: str) -> Array:
    """RGBA for values between -1 and 1. Zero is clear, which suits both themes."""
    colours = np.where(values[..., None] > 0, to_rgb(above), to_rgb(below))
    return np.dstack([colours, np.abs(values)])


def tiles(images: Array, columns: int) -> Array:
    """Images of shape (count, height, width) as one, with NaN in the gaps."""
    count, height, width = images.shape
    rows = math.ceil(count / columns)
    padding = ((0, rows * columns - count), (0, 1), (0, 1))
    padded = np.pad(images.astype(float), padding, constant_values=np.nan)
    sheet = padded.reshape(rows, columns, height + 1, width + 1).swapaxes(1, 2)
    return sheet.reshape(rows * (height + 1), -1)[:-1, :-1]
