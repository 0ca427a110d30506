"""The network as SVG: a heat map in every neuron, and an edge for every weight."""

from __future__ import annotations

import base64
import functools
import io
from collections import defaultdict

import numpy as np
from matplotlib.image import imsave

from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.widgets.panels.pictures import two_tone
from autograd_lab.widgets.playground.experiment import GRID, Experiment, plane
from autograd_lab.widgets.playground.settings import FEATURES, MOST_UNITS

TILE, PITCH, LEFT, TOP = 36, 45, 44, 48  # a neuron, the distance between two, and the margins
WIDTH, HEIGHT = 500, TOP + MOST_UNITS * PITCH + 10
POSITIVE, NEGATIVE = "#1F8AD0", "#F09A1A"  # a blue and an orange that suit both themes
NARROW = 45  # in a gap this small, curves would bunch up, so edges are straight
THINNING = 3  # a neuron shows every third point of the grid


def corner(column: int, row: int, columns: int) -> tuple[int, int]:
    """The top left of a neuron. Column 0 holds the features."""
    return round(LEFT + column * (WIDTH - LEFT - TILE - 8) / (columns - 1)), TOP + row * PITCH


def svg(width: int, height: int, label: str, ink: str, *parts: object) -> Html:
    style = f"font:12px sans-serif;display:block;color:{ink}"
    names = {"xmlns": "http://www.w3.org/2000/svg", "aria-label": label, "role": "img"}
    return tag("svg", *parts, width=width, height=height, style=style, fill=ink, **names)


def text(words: object, x: float, y: float, anchor: str = "middle", style: str = "") -> Html:
    return tag("text", words, x=x, y=y, style=f"text-anchor:{anchor};{style}")


def image(colours: Array, x: float, y: float, width: float, height: float) -> Html:
    file = io.BytesIO()
    levels = (255 * np.nan_to_num(colours).clip(0, 1)).astype(np.uint8, order="C")
    imsave(file, levels, format="png", metadata={"Software": ""})  # no version, so the same bytes
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return tag("image", href=source, x=x, y=y, width=width, height=height)


def frame(x: float, y: float, side: float, opacity: float = 0.6, width: float = 1) -> Html:
    style = f"fill:none;stroke:currentColor;stroke-width:{width};opacity:{opacity}"
    return tag("rect", x=x, y=y, width=side, height=side, rx=3, style=style)


def unit_colours(values: Array) -> Array:
    """Full colour at ±1, or further out for a unit whose values are mostly larger."""
    return two_tone((values / max(np.abs(values).mean(), 1)).clip(-1, 1), POSITIVE, NEGATIVE)


def network(
    run: Experiment,
    maps: list[Array],
    chosen: tuple[int, int] | None = None,
    ink: str = "currentColor",
) -> Html:
    """`chosen` is a layer and one of its units, whose incoming edges stand out."""
    columns = len(run.sizes)
    rows = [[list(FEATURES).index(name) for name in run.settings.features]]
    rows += [list(range(size)) for size in run.sizes[1:]]
    shows_weights = run.settings.edges == "weights"
    values = [layer.weight.value for layer in run.layers] if shows_weights else run.gradients()
    finite = [np.nan_to_num(array, posinf=0, neginf=0).astype(float) for array in values]
    # One scale for all layers, so that a vanishing gradient is seen to vanish.
    largest = 3.0 if shows_weights else max(np.abs(array).max() for array in finite) or 1.0
    parts = [_features(run.settings.features), text("features", LEFT + TILE / 2, TOP - 8)]
    for layer, (array, units) in enumerate(zip(finite, maps)):
        starts = [corner(layer, row, columns) for row in rows[layer]]
        ends = [corner(layer + 1, row, columns) for row in rows[layer + 1]]
        lit = chosen[1] if chosen and chosen[0] == layer else None
        parts.append(_edges(array / largest, starts, ends, lit))
        is_output = layer == columns - 2
        shown = np.tanh(units / 2) if is_output and run.classes else units
        parts.append(_column(shown, *ends[0]))
        for unit, (x, y) in enumerate(ends):
            parts.append(frame(x, y, TILE, *((1, 2.5) if unit == lit else ())))
            if not is_output and not units[unit].any():
                parts.append(text("dead", x + TILE / 2, y + 22, style="font-size:11px;opacity:.7"))
        x = ends[0][0]
        parts.append(text("output" if is_output else len(ends), x + TILE / 2, TOP - 8))
        if not shows_weights:
            norm, middle = np.linalg.norm(values[layer]), (starts[0][0] + x + TILE) / 2
            parts.append(text(f"{norm:.2g}", middle, HEIGHT - 3, style="font-size:11px"))
    if not shows_weights:
        parts.append(text("norm", 0, HEIGHT - 3, "start", "font-size:11px;opacity:.7"))
    return svg(WIDTH, HEIGHT, "network", ink, *parts)


def _edges(
    shares: Array, starts: list[tuple[int, int]], ends: list[tuple[int, int]], lit: int | None
) -> Html:
    # Edges that look alike share a path: a browser cannot rebuild hundreds of them in each frame.
    paths: dict[tuple[str, float, float], list[str]] = defaultdict(list)
    widths = np.rint(24 * np.abs(shares).clip(max=1.3)) / 4 + 0.25
    gap = ends[0][0] - starts[0][0] - TILE
    for unit, (_, end) in enumerate(ends):
        opacity = 0.7 if lit is None else 1 if unit == lit else 0.25
        for (left, start), share, width in zip(starts, shares[unit], widths[unit].tolist()):
            bend = f"c{gap // 2} 0 {gap // 2} {end - start} " if gap > NARROW else "l"
            path = f"M{left + TILE} {start + TILE // 2}{bend}{gap} {end - start}"
            paths[POSITIVE if share > 0 else NEGATIVE, width, opacity].append(path)
    strokes = (
        f'<path d="{"".join(d)}" stroke="{ink}" stroke-width="{width}" stroke-opacity="{alpha}"/>'
        for (ink, width, alpha), d in paths.items()
    )
    return tag("g", Html("".join(strokes)), fill="none")


def _column(units: Array, x: int, y: int) -> Html:
    """A layer's heat maps as one picture, with clear gaps between them."""
    side = GRID // THINNING
    strip = np.zeros((len(units), side * PITCH // TILE, side, 4))
    for tile, values in zip(strip, units):
        tile[:side] = unit_colours(values[1::THINNING, 1::THINNING])
    return image(strip.reshape(-1, side, 4), x, y, TILE, len(units) * PITCH)


@functools.cache
def _features(chosen: tuple[str, ...]) -> Html:
    x1, x2 = plane().T
    parts = []
    for row, (name, (label, code)) in enumerate(FEATURES.items()):
        values = eval(code, {"np": np, "x1": x1, "x2": x2}).reshape(1, GRID, GRID)
        x, y = corner(0, row, 2)
        tile = [_column(values, x, y), frame(x, y, TILE), text(label, x - 5, y + 22, "end")]
        parts.append(tag("g", *tile, opacity=1 if name in chosen else 0.3))
    return markup.join(parts)
