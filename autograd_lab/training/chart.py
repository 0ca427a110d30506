"""Line charts as SVG text. They are cheap enough for every frame, which matplotlib's are not."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.training.curve import Curve
from autograd_lab.training.history import History, is_share

COLOURS = {"train": "#1F8AD0", "test": markup.ORANGE}  # the palette's blue is dim on a dark theme
LEFT, RIGHT, TOP, BOTTOM = 48, 14, 24, 32  # margins, in pixels
HALF_PAGE = (390, 190)  # two such charts fit side by side on a small laptop
FEW_POINTS = 30  # up to here, each point gets a dot
LARGEST = 1e300  # beyond this, an axis's own arithmetic would overflow
ROOM = 10  # an earlier run may stretch the axis to this many times the present run's reach


class Line(NamedTuple):
    points: Sequence[tuple[float, float]]
    colour: str
    label: str = ""  # for the legend
    opacity: float = 1.0
    width: float = 2.0
    dashed: bool = False
    dots: bool = False  # a scatter, with no line
    is_earlier: bool = False  # an earlier run, which is cut off where it would crush the others


class Axis(NamedTuple):
    place: Callable[[Any], Any]  # from a value, or an array of them, to 0..1
    ticks: list[float]


def chart(
    lines: Sequence[Line],
    title: str = "loss",
    x_label: str = "epoch",
    size: tuple[int, int] = (440, 220),
    log: bool = False,
    percent: bool = False,
    ink: str = "currentColor",
    ranges: Sequence[tuple[float, float]] = (),
    background: Html | None = None,
) -> Html:
    """An `<svg>` element for an HTML widget. `log` applies unless a value is negative.

    `ranges` fixes the ends of x, or of x and y. `background` is an image that fills the plot.

    >>> chart([Line([(0, 2.0), (1, 0.5)], "red", "train")], log=True).count("<polyline")
    1
    """
    width, height = size
    arrays = [np.array(line.points, float).reshape(-1, 2) for line in lines]
    arrays = [points[np.abs(points[:, 1]) < LARGEST] for points in arrays]
    xs, ys = _framed(lines, arrays).T
    low, high = (float(ys.min()), float(ys.max())) if ys.size else (0.0, 1.0)
    log = log and bool(ys.size) and low >= 0 < high
    across = linear_axis(*ranges[0]) if ranges else linear_axis(0, xs.max(initial=1))
    if len(ranges) == 2:
        up = linear_axis(*ranges[1])
    elif percent:
        up = linear_axis(min(0.9, low), 1)
    else:
        up = log_axis(float(ys[ys > 0].min()), high) if log else linear_axis(low, high)

    def x_at(x: Any) -> Any:
        return np.round(LEFT + (width - LEFT - RIGHT) * across.place(x), 1)

    def y_at(y: Any) -> Any:
        return np.round(height - BOTTOM - (height - TOP - BOTTOM) * up.place(y), 1)

    grid = f"M{LEFT} {TOP}V{height - BOTTOM}H{width - RIGHT}"
    parts = [_text(title + " (log scale)" * log, LEFT, 14, "start", "font-weight:bold")]
    parts.append(_text(x_label, (LEFT + width - RIGHT) / 2, height - 3, "middle"))
    box = {"x": LEFT, "y": TOP, "width": width - LEFT - RIGHT, "height": height - TOP - BOTTOM}
    if background:
        parts.append(tag("foreignObject", background, **box))
    for x in across.ticks:
        parts.append(_text(f"{x:,.10g}", x_at(x), height - BOTTOM + 14, "middle"))
    for y in up.ticks:
        grid += f"M{LEFT} {y_at(y)}H{width - RIGHT}"
        parts.append(_text(f"{100 * y:.3g}%" if percent else f"{y:.4g}", LEFT - 5, y_at(y) + 4))
    parts.append(tag("path", d=grid, stroke=ink, opacity=0.2, fill="none"))
    for line, points in zip(lines, arrays):
        pixels = np.column_stack([x_at(points[:, 0]), y_at(points[:, 1])]).clip(-1e6, 1e6)
        strokes = _stroke(line, pixels)
        if line.is_earlier:  # an inner <svg> hides what lies outside of it
            strokes = [tag("svg", *strokes, viewBox=" ".join(map(str, box.values())), **box)]
        parts += strokes
    legend = [
        tag("tspan", tag("tspan", "● ", fill=line.colour, dx=10), line.label)
        for line in lines
        if line.label
    ]
    parts.append(_text(markup.join(legend), width - RIGHT, 14))
    return tag(
        "svg",
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        width=width,
        role="img",
        fill=ink,
        style="font:11px sans-serif;max-width:100%",
        **{"aria-label": f"{title} by {x_label}"},
    )


def _framed(lines: Sequence[Line], arrays: list[Array]) -> Array:
    """The points that the axes must hold. An earlier run may have been long, or have overflowed."""
    present = _joined([a for line, a in zip(lines, arrays) if not line.is_earlier])
    earlier = _joined([a for line, a in zip(lines, arrays) if line.is_earlier])
    right, top = np.abs(present).max(0, initial=0)
    if not present.size:  # a run that has not begun will start about where the others did
        top = min((abs(points[0, 1]) for points in arrays if points.size), default=0)
    is_near = (earlier[:, 0] <= max(3 * right, 20)) & (np.abs(earlier[:, 1]) <= ROOM * top)
    return _joined([present, earlier[is_near]])


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate([np.empty((0, 2)), *arrays])


def _text(words: object, x: float, y: float, anchor: str = "end", style: str = "") -> Html:
    return tag("text", words, x=x, y=y, style=f"text-anchor:{anchor};{style}")


def _stroke(line: Line, pixels: Array) -> list[Html]:
    def each(pattern: str) -> str:
        return pattern * len(pixels) % tuple(pixels.ravel().tolist())

    if line.dots:  # a stroke of no length with round ends is a dot
        style = f"stroke:{line.colour};stroke-width:5;stroke-linecap:round;opacity:{line.opacity}"
        return [tag("path", d=each("M%.1f %.1fh0"), style=style)]
    style = f"stroke-width:{line.width};stroke-linejoin:round" + ";stroke-dasharray:4" * line.dashed
    points = each("%.1f,%.1f ")
    path = tag(
        "polyline",
        points=points,
        stroke=line.colour,
        opacity=line.opacity,
        fill="none",
        style=style,
    )
    dotted = pixels.tolist() if len(pixels) <= (FEW_POINTS if line.opacity == 1 else 1) else []
    return [path, *(tag("circle", cx=x, cy=y, r=2.5, fill=line.colour) for x, y in dotted)]


def linear_axis(low: float, high: float) -> Axis:
    """An axis with up to six round ticks.

    >>> linear_axis(0, 23).ticks
    [0, 5, 10, 15, 20]
    """
    if high - low <= 1e-4 * abs(high) + 1 / LARGEST:
        margin = abs(high) / 10 + 1e-9
        low, high = low - margin, high + margin
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    gap = next(unit * n for n in (1, 2, 5, 10, 20) if (high - low) / (unit * n) <= 5.5)
    ticks = [gap * n for n in range(math.ceil(low / gap - 1e-9), math.floor(high / gap + 1e-9) + 1)]
    return Axis(lambda value: (value - low) / (high - low), ticks)


def log_axis(least: float, greatest: float) -> Axis:
    """An axis between two positive values. Zero sits on its lower edge.

    >>> log_axis(0.0002, 3.0).ticks
    [0.001, 0.01, 0.1, 1.0]
    """
    low, high = least / 1.1, greatest * 1.1
    bottom, top = math.log10(low), math.log10(high)
    if top - bottom < 1:
        ticks = linear_axis(low, high).ticks
    else:
        powers = range(math.floor(bottom), math.ceil(top), math.ceil((top - bottom) / 6))
        factors = (1, 2, 5) if top - bottom < 2 else (1, 3) if top - bottom < 3.5 else (1,)
        ticks = [tick for p in powers for n in factors if low <= (tick := n * 10.0**p) <= high]
    return Axis(lambda value: (np.log10(np.maximum(value, low)) - bottom) / (top - bottom), ticks)


def measure_charts(
    curves: dict[str, Curve],
    behind: dict[str, list[Line]],
    ink: str = "currentColor",
    x_label: str = "epoch",
) -> list[Html]:
    """A chart for each measure, such as "loss" for the curves "train_loss" and "test_loss"."""
    charts = []
    for measure in dict.fromkeys(name.partition("_")[2] for name in curves):
        lines = [
            Line(curves[name].points, colour, part)
            for part, colour in COLOURS.items()
            if (name := f"{part}_{measure}") in curves
        ]
        highest = max((y for line in lines for _, y in line.points), default=0)
        log, percent = measure.endswith("loss"), is_share(measure, highest)
        lines, title = behind.get(measure, []) + lines, markup.shorten(measure.replace("_", " "))
        charts.append(chart(lines, title, x_label, HALF_PAGE, log, percent, ink))
    return charts


def history_bundle(history: History, text: str) -> dict[str, str]:
    """A history as pictures that a stored notebook keeps."""
    curves = {name: Curve() for name in history}
    for name, values in history.items():
        curves[name].extend(1, 1, values)
    charts = measure_charts(curves, {}, markup.GREY) if history.epochs else []
    pictures = (markup.image(str(svg), "training curves") for svg in charts)
    return markup.mime(text, markup.stack(markup.heading(text), markup.beside(*pictures)))
