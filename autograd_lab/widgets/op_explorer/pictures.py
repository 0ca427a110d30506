"""What the op explorer draws: a tangent with the derivative, or one row of the Jacobian."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autograd_lab.checkers.calls import is_users
from autograd_lab.checkers.picture import cell, grid
from autograd_lab.core.arrays import Array
from autograd_lab.core.op import Op
from autograd_lab.display import markup
from autograd_lab.display.formula import formulas_html, op_formulas
from autograd_lab.display.markup import Html, tag
from autograd_lab.training.chart import COLOURS, Line, chart
from autograd_lab.widgets.op_explorer.specimen import Specimen
from autograd_lab.widgets.op_explorer.verdict import verdict
from autograd_lab.widgets.panels.pictures import SHARP, pixels, two_tone

POINTS, SIZE = 321, (400, 250)


def heading(specimen: Specimen, limits: tuple[float, float]) -> Html:
    """The name and the formulas, with the checker's verdict on all but a built-in op."""
    is_built_in = specimen.op is not None and not is_users(specimen.op)
    return markup.stack(
        markup.heading(specimen.name),
        _formulas(specimen.op) if specimen.op else "",
        "" if is_built_in else verdict(specimen, limits),
    )


def _formulas(op: Op) -> Html:
    table, remark = formulas_html(op), op_formulas(op).remark
    if " of shape " in remark:  # those are the shapes of another example than the one below
        return Html(table.replace(markup.escape(remark), ""))
    return table


def tangent(
    specimen: Specimen,
    position: int,
    point: Sequence[Any],
    limits: tuple[float, float],
    still: bool,
) -> Html:
    xs, x, name = np.linspace(*limits, POINTS), point[position], specimen.names[position]
    values, slopes = specimen.curve(position, point, xs)
    y, slope = specimen.tangent(position, point)
    with np.errstate(all="ignore"):
        touching = y + slope * (xs - x)
    charts = []
    for title, ys, here, colour in (
        (specimen.name, values, y, COLOURS["train"]),
        (f"slope by {name}", slopes, slope, markup.VERMILION),
    ):
        span = _span(ys)
        lines = [Line([(x, span[0]), (x, span[1])], markup.GREY, opacity=0.6, width=1, dashed=True)]
        lines += _pieces(xs, ys, span, colour, 2.5)
        if ys is values:
            lines += _pieces(xs, touching, span, markup.VERMILION, 1.5)
        if span[0] <= here <= span[1]:
            lines.append(Line([(x, here)], markup.GREY if still else "currentColor", dots=True))
        ink = markup.GREY if still else "currentColor"
        drawing = chart(lines, title, name, SIZE, ink=ink, ranges=[limits, span])
        charts.append(markup.image(str(drawing), title) if still else drawing)
    at = f"At {name} = {markup.number(x)}"
    if np.isnan(y):
        words = f"{at}, {specimen.name} is not defined."
    else:
        words = f"{at} the value is {markup.number(y)} and the slope is {markup.number(slope)}."
    return markup.stack(markup.beside(*charts), words)


def _span(ys: Array) -> tuple[float, float]:
    """A range that holds the curve, but for the ends that run off to a pole."""
    finite = ys[np.abs(ys) < 1e100]
    if not finite.size:
        return -1, 1
    low, high = np.percentile(finite, [5, 95])
    reach = 2 * (high - low) or np.inf
    low, high = min(max(finite.min(), low - reach), 0), max(min(finite.max(), high + reach), 0)
    margin = 0.1 * (high - low) or 1
    return float(low - margin), float(high + margin)


def _pieces(
    xs: Array, ys: Array, span: tuple[float, float], colour: str, width: float
) -> Iterator[Line]:
    """The curve, broken where it leaves the plot or jumps."""
    inside = np.flatnonzero((ys >= span[0]) & (ys <= span[1]))
    breaks = (np.diff(inside) > 1) | (np.abs(np.diff(ys[inside])) > 0.3 * (span[1] - span[0]))
    for piece in np.split(inside, np.flatnonzero(breaks) + 1):
        points = list(zip(xs[piece].tolist(), ys[piece].tolist()))
        yield Line(points, colour, width=width, opacity=0.99)  # a chart dots short opaque lines


def index_text(place: int, shape: tuple[int, ...]) -> str:
    return ",".join(map(str, np.unravel_index(place, shape)))


def jacobian(specimen: Specimen, output: int) -> Html:
    index = index_text(output, specimen.output.shape)
    chosen, row = f"y[{index}]" if index else "y", specimen.jacobian[output]
    marked = np.arange(specimen.output.size).reshape(specimen.output.shape) == output
    given = [(i, x) for i, x in enumerate(specimen.inputs) if x is not None]
    reached = {i: row[i] != 0 if i in row else np.zeros(x.shape, bool) for i, x in given}
    values = [_array(specimen.names[i], x, reached[i], np.inf) for i, x in given]
    scale = max(map(_largest, row.values()), default=0) or 1
    slopes = [_array(f"∂{chosen} / ∂{specimen.names[i]}", g, False, scale) for i, g in row.items()]
    count, total = sum(int(r.sum()) for r in reached.values()), sum(x.size for _, x in given)
    return markup.stack(
        f"The gradient of {chosen} reaches {count} of {markup.count(total, 'input element')}.",
        markup.beside(*values, _array("y", specimen.output, marked, np.inf)),
        markup.beside(*slopes, _whole(specimen, output) if row else ""),
        markup.muted("Among the derivatives, blue is negative and red positive.") if row else "",
    )


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _array(title: str, array: Array, marked: Array | bool, scale: float) -> Html:
    """A table with a row for each index of the leading axes. An infinite scale leaves it plain."""
    width = array.shape[-1] if array.ndim else 1
    marks = np.broadcast_to(marked, array.shape).reshape(-1, width)
    rows = zip(array.reshape(-1, width).tolist(), marks)
    cells = [[cell(v, scale, mark, digits=3) for v, mark in zip(*row)] for row in rows]
    labels = [index_text(row, array.shape[:-1]) for row in range(len(cells))]
    return grid(title, labels, range(width) if array.ndim else (), cells)


def _whole(specimen: Specimen, output: int) -> Html:
    matrix = np.array([np.concatenate([*map(np.ravel, r.values())]) for r in specimen.jacobian])
    colours = two_tone(matrix / (_largest(matrix) or 1), above=markup.VERMILION, below=markup.BLUE)
    colours[..., 3] = colours[..., 3].clip(0.2, 1)  # so that a small entry is not taken for zero
    colours[~np.isfinite(matrix)] = (0, 0, 0, 1)  # black, as in a tensor's heat map
    colours[matrix == 0] = (0.5, 0.5, 0.5, 0.08)
    zoom = int(np.clip(min(200 // len(matrix), 360 // matrix.shape[1]), 2, 16))
    size = f"width:{zoom * matrix.shape[1]}px;height:{zoom * len(matrix)}px"
    picture = pixels(colours, "Jacobian", f"{SHARP};{size}")
    pointer = tag("div", "▸", style=f"margin-top:{output * zoom}px;line-height:{zoom}px")
    return markup.stack(
        markup.heading("Jacobian", "a row for each output"),
        tag("div", pointer, picture, style="display:flex;gap:2px"),
    )
