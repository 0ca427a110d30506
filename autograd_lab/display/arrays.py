"""Shows an array: typeset when it is small, as a heat map with statistics when it is large."""

from __future__ import annotations

import io
import math
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.display import latex, markup, typeset
from autograd_lab.display.dot import shape_text
from autograd_lab.display.markup import Html

MOST_ROWS, MOST_COLUMNS, MOST_SLICES = 10, 10, 4  # typeset
SHADES = 16  # on each side of zero. Few shades keep the stored picture small.
CHUNK = 1 << 18
MISSING = (0, 0, 0)  # the colour of a NaN or an infinity


class Statistics(NamedTuple):
    """All but `nonfinite` describe the finite elements."""

    low: float
    high: float
    mean: float
    std: float
    zeros: int
    nonfinite: int


@np.errstate(all="ignore")
def statistics(array: Array) -> Statistics:
    """Taken a chunk at a time in float64, which needs little memory and suits any dtype."""
    low, high, mean, spread, count, zeros = math.inf, -math.inf, 0.0, 0.0, 0, 0
    flat = array.ravel(order="K")
    for start in range(0, flat.size, CHUNK):
        part = flat[start : start + CHUNK].astype(np.float64)
        part = part if (finite := np.isfinite(part)).all() else part[finite]
        if part.size:
            low, high = min(low, part.min()), max(high, part.max())
            zeros += part.size - int(np.count_nonzero(part))
            shift, share = part.mean() - mean, part.size / (count + part.size)
            spread += part.var() * part.size + shift * shift * count * share
            mean, count = mean + shift * share, count + part.size
    if not count:
        return Statistics(math.nan, math.nan, math.nan, math.nan, 0, array.size)
    return Statistics(low, high, mean, math.sqrt(spread / count), zeros, array.size - count)


def as_matrix(array: Array) -> Array:
    """One row for each index of the first axis."""
    return array.reshape(len(array) if array.ndim > 1 else 1, -1)


def pixel_image(pixels: Array, alt: str, style: str) -> Html:
    """A picture from rows of red, green and blue bytes."""
    from matplotlib.image import imsave  # slow to import, and a small tensor does without it

    file = io.BytesIO()
    unsigned: dict[str, Any] = {"Software": None}  # so that no version number changes the bytes
    imsave(file, pixels, format="png", metadata=unsigned)
    return markup.image(file.getvalue(), alt, pixels.shape[1], style)


@np.errstate(all="ignore")
def heat_map(array: Array, limit: float, width: int, height: int) -> Html:
    """Blue below zero and red above, at full strength at ±limit. It fits width × height pixels."""
    matrix = as_matrix(array)
    rows, columns = (math.ceil(2 * n / room) for n, room in zip(matrix.shape, (height, width)))
    cells = matrix[::rows, ::columns].astype(np.float64)
    strength = np.rint(np.nan_to_num(np.abs(cells) / (limit or 1)).clip(0, 1) * SHADES) / SHADES
    blue, red = (np.array([*bytes.fromhex(c[1:])]) for c in (markup.BLUE, markup.VERMILION))
    pixels = 247 + strength[..., None] * (np.where(cells[..., None] < 0, blue, red) - 247)
    pixels[~np.isfinite(cells)] = MISSING
    zoom = max(1, min(height // len(cells), width // cells.shape[1], 16))
    tall = max(zoom, math.ceil(12 / len(cells)))  # a single row stays visible
    enlarged = pixels.astype(np.uint8).repeat(tall, 0).repeat(zoom, 1)
    style = f"border:1px solid {markup.tint(markup.GREY, 0.5)};margin:0;vertical-align:middle"
    return pixel_image(enlarged, "heat map", style)


def array_html(array: Array) -> Html:
    """The full form, as a tensor shows it."""
    if not array.size:
        return markup.muted("empty")
    rows, columns = (1, 1, *array.shape)[-2:]
    if rows <= MOST_ROWS and columns <= MOST_COLUMNS and array.size <= MOST_SLICES * rows * columns:
        if array.ndim <= 2:
            return typeset.math(latex.numbers(array).latex)
        slices = [(list(i), array_html(array[i])) for i in np.ndindex(array.shape[:-2])]
        return markup.beside(*(markup.stack(markup.muted(i), matrix) for i, matrix in slices))
    found = statistics(array)
    limit = max(-found.low, found.high)
    width, height = 320, 192
    is_sampled = np.greater(as_matrix(array).shape, (height // 2, width // 2)).any()
    words = f"mean {_n(found.mean)} · std {_n(found.std)} · {found.zeros / array.size:.0%} zeros"
    return markup.stack(
        heat_map(array, limit, width, height),
        _range(found),
        markup.muted(words),
        markup.muted(f"a row for each of the {len(array):,} slices") if array.ndim > 2 else "",
        markup.muted("the picture shows evenly spaced elements") if is_sampled else "",
    )


def brief_html(array: Array | None, most: int = 6, width: int = 64, height: int = 32) -> Html:
    """The short form, for a table's cell. It typesets at most `most` numbers."""
    if array is None:
        return markup.muted("not run")
    if not array.size:
        return markup.muted("empty")
    if not array.ndim:
        number = markup.number(array.item())
        return (
            markup.escape(number) if np.isfinite(array) else markup.badge(number, markup.VERMILION)
        )
    if array.size <= most and array.ndim <= 2 and max(array.shape) <= 6:
        return typeset.math(latex.numbers(array, digits=3).latex)
    found = statistics(array)
    picture = heat_map(array, max(-found.low, found.high), width, height)
    words = markup.stack(markup.muted(shape_text(array.shape)), _range(found))
    style = "display:inline-block;vertical-align:middle;margin-left:6px;font-size:90%"
    return markup.tag("div", picture, markup.tag("div", words, style=f"{style};text-align:left"))


def _range(found: Statistics) -> Html:
    def end(value: float) -> Html:
        colour = markup.BLUE if value < 0 else markup.VERMILION if value > 0 else markup.GREY
        return markup.badge(_n(value), colour)

    span = [] if math.isnan(found.low) else [end(found.low), " to ", end(found.high), " "]
    bad = markup.tag("b", f"{found.nonfinite:,} NaN or ∞ (black)") if found.nonfinite else ""
    return markup.join([*span, bad])


def _n(value: float) -> str:
    return markup.number(float(value), 3)
