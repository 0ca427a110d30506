"""The Samples tab: the images, the text or the points that the user's `sample` function makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.randomness import seed
from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.tracing.reach import Reach
from autograd_lab.training import Loop
from autograd_lab.training.batches import as_batch, parts_of
from autograd_lab.training.chart import COLOURS, Line, chart
from autograd_lab.training.snapshot import rewinding_every_stream
from autograd_lab.widgets.panels import pictures

IMAGES, TEXTS, CHARACTERS, POINTS = 64, 16, 2000, 1000  # the most that are shown
WIDEST = 128  # pixels: a wider image is thinned
KINDS = (
    "sample must return images of shape (N, H, W) or (N, 1 or 3, H, W), points of shape (N, 2), "
    "a string or a list of strings"
)


def samples(loop: Loop, sample: Callable[[], Any]) -> Html:
    made = undisturbing(loop, sample)
    texts = [made] if isinstance(made, str) else made
    if isinstance(texts, (list, tuple)) and texts and all(isinstance(x, str) for x in texts):
        picture, count, most = _texts(texts), len(texts), TEXTS
    elif (array := _as_numbers(made)).ndim == 2:
        picture, count, most = _points(array, loop), len(array), POINTS
    else:
        images = array[:IMAGES] if array.ndim == 4 else array[:IMAGES, None]
        picture, count, most = pictures.row(*thumbnails(images, 64), gap=4), len(array), IMAGES
    left_out = f": the first {most:,} of {count:,}" * (count > most)
    return pictures.titled(f"made at step {loop.steps:,}{left_out}", picture)


def undisturbing(loop: Loop, sample: Callable[[], Any]) -> Any:
    """Call `sample`, and undo what it did to the training, such as moving a batch norm's mean."""
    modes = [(module, module.training) for module in Reach(sample).modules]
    snapshots = loop.snapshots()
    try:
        with rewinding_every_stream():
            seed(0)  # the same noise each time, so that a change is the model's
            return sample()
    finally:
        for module, mode in modes:
            if module.training != mode:
                module.training = mode
        for snapshot in snapshots:
            snapshot.restore()


def thumbnails(images: Array, width: int = 48) -> list[Html]:
    """Images of shape (count, 1 or 3, height, width), on one scale of shades."""
    every = -(-max(images.shape[2:]) // WIDEST)
    images = images[:, :, ::every, ::every].astype(float)
    finite = images[np.isfinite(images)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    shades = np.moveaxis((images - low) / (high - low or 1), 1, -1)
    colours = np.broadcast_to(shades, (*shades.shape[:3], 3))
    style = f"{pictures.SHARP};width:{width}px"
    return [pictures.pixels(image, "sample", style) for image in colours]


def _as_numbers(made: Any) -> Array:
    parts = parts_of(as_batch(made))
    try:
        array = np.asarray(parts if isinstance(made, (list, tuple)) else parts[0])
    except (ValueError, IndexError):  # parts of different shapes, or no parts
        array = np.asarray(None)
    if isinstance(made, dict) or array.dtype.kind not in "biuf":
        raise TypeError(f"{KINDS}, but returned {markup.shorten(repr(made))}")
    is_images = array.ndim == 3 or (array.ndim == 4 and array.shape[1] in (1, 3))
    if not array.size or not (is_images or array.shape[1:] == (2,)):
        raise ValueError(f"{KINDS}, but returned the shape {array.shape}. Reshape it.")
    return array


def _texts(texts: Any) -> Html:
    shown = (text[:CHARACTERS] + "…" * (len(text) > CHARACTERS) for text in texts[:TEXTS])
    style = "overflow-wrap:anywhere;line-height:1.3;min-height:1.3em"
    return markup.stack(*(markup.note(tag("div", markup.code(x), style=style)) for x in shown))


def _points(points: Array, loop: Loop) -> Html:
    """The samples, over the training data if that is points too."""
    sets = {"samples": points[:POINTS].astype(float)}
    for learner in loop.learners:
        for array in learner.train.spread(POINTS).values():
            if array.shape[1:] == (2,) and array.dtype.kind == "f" and len(sets) == 1:
                sets = {"data": array, **sets}
    sets = {name: xy[np.isfinite(xy).all(1)] for name, xy in sets.items()}
    colours = {"data": markup.GREY, "samples": COLOURS["train"]}
    lines = [Line(xy.tolist(), colours[name], name, 0.5, dots=True) for name, xy in sets.items()]
    every = np.concatenate(list(sets.values()))
    if not every.size:
        return markup.muted("None of the points is finite.")
    margin = np.ptp(every, axis=0) / 20
    ranges = list(zip((every.min(0) - margin).tolist(), (every.max(0) + margin).tolist()))
    return chart(lines, "points", "first column across, second up", (380, 300), ranges=ranges)
