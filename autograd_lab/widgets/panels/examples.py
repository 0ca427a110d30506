"""Pictures of a model's answers: a confusion matrix, and images with what was made of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.training.chart import COLOURS
from autograd_lab.widgets.panels import pictures
from autograd_lab.widgets.panels.samples import thumbnails

CLASS_COLOURS = (COLOURS["train"], *markup.PALETTE[1:])
RIGHT, WRONG = markup.GREEN, markup.VERMILION
IMAGES, COLUMNS = 21, 7
SHORT_NAME = 4  # characters: longer class names stand upright above a table
TABLE_CLASSES, MAP_CLASSES = 16, 128  # the most that fit as numbers, and as colours


def class_colours(count: int) -> list[str]:
    """A different colour for each class."""
    if count <= len(CLASS_COLOURS):
        return list(CLASS_COLOURS[:count])
    return [to_hex(colour) for colour in colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def confusion_counts(predicted: Array, true: Array, classes: int) -> Array:
    """Row i and column j count the samples of class i that were taken for class j.

    >>> confusion_counts(np.array([1, 1, 0]), np.array([0, 1, 0]), 2).tolist()
    [[1, 1], [0, 1]]
    """
    cells = (true * classes + predicted)[(true < classes) & (predicted < classes)]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def confusion(predicted: Array, true: Array, names: Sequence[str]) -> Html:
    classes = min(len(names), MAP_CLASSES)
    counts = confusion_counts(predicted.ravel(), true.ravel(), classes)
    # The root keeps a single mistake visible.
    strength = np.sqrt(counts / np.maximum(counts.sum(1, keepdims=True), 1))
    if classes > TABLE_CLASSES:
        colours = pictures.two_tone(strength * (2 * np.eye(classes) - 1), RIGHT, WRONG)
        style = f"{pictures.SHARP};width:280px;border:1px solid {markup.GREY}"
        key = f"Classes 0 to {classes - 1}. Green is right and red is wrong."
        return markup.stack(pictures.pixels(colours, "confusion", style), markup.muted(key))
    labels = [markup.shorten(name) for name in names]
    is_long = max(map(len, labels)) > SHORT_NAME
    upright = "writing-mode:vertical-rl;transform:rotate(180deg);padding:4px 0" * is_long
    heads = [
        tag("th", tag("span", label, style=upright), style="vertical-align:bottom;padding:0 6px")
        for label in labels
    ]
    rows = [tag("tr", tag("th"), *heads)]
    for i, label in enumerate(labels):
        cells = [
            tag("td", n, style=f"background:{markup.tint(RIGHT if i == j else WRONG, 0.7 * share)}")
            if n
            else Html('<td style="opacity:0.3">·</td>')
            for j, (n, share) in enumerate(zip(counts[i].tolist(), strength[i].tolist()))
        ]
        rows.append(tag("tr", tag("th", label, style="padding:0 6px;text-align:right"), *cells))
    style = "border-collapse:collapse;text-align:center;line-height:19px;white-space:nowrap"
    return tag("table", *rows, style=f"{style};min-width:{min(60 * classes, 300)}px")


def gallery(images: Array, predicted: Array, true: Array, names: Sequence[str]) -> Html:
    """Images with the predicted class under each. A mistake also names the true one."""
    predicted, true = predicted.ravel(), true.ravel()
    chosen = np.argsort(predicted == true, kind="stable")[:IMAGES]
    captions = []
    for guess, label in zip(predicted[chosen], true[chosen]):
        words = [markup.shorten(names[k]) for k in (guess, label)]
        colour, text = (RIGHT, words[0]) if guess == label else (WRONG, ", not ".join(words))
        style = f"color:{colour};font:bold 11px sans-serif;max-width:84px;overflow-wrap:anywhere"
        captions.append(tag("div", text, style=style))
    return _grid([markup.stack(*card) for card in zip(_thumbnails(images[chosen]), captions)])


def reconstructions(images: Array, outputs: Array) -> Html:
    """A row of images, and a row of what the model made of them, on one scale of shades."""
    images, outputs = images[:COLUMNS], outputs[:COLUMNS]
    both = _thumbnails(np.concatenate([images, outputs.clip(images.min(), images.max())]))
    cells = [markup.muted("input"), *both[: len(images)], markup.muted("output")]
    return _grid([*cells, *both[len(images) :]], 1 + len(images), "center")


def _thumbnails(images: Array) -> list[Html]:
    """Images of shape (count, channels, height, width). One channel is shown as grey."""
    count, _, height, width = images.shape
    shades = (images - images.min()) / (np.ptp(images) or 1)
    colours = np.broadcast_to(np.moveaxis(shades, 1, -1), (count, height, width, 3))
    style = f"{pictures.SHARP};width:48px;margin:auto"
    return [pictures.pixels(image, "sample", style) for image in colours]


def _grid(cards: list[Html], columns: int = COLUMNS, align: str = "start") -> Html:
    style = f"display:grid;grid-template-columns:repeat({columns},auto);gap:8px;align-items:{align}"
    return tag("div", *cards, style=f"{style};justify-content:start;text-align:center")


def against_targets(inputs: Array, targets: Array, outputs: Array) -> Html:
    """Targets and outputs share their scale of greys, which may differ from the inputs'."""
    inputs, targets, outputs = (x[:COLUMNS] for x in (inputs, targets, outputs))
    compared = thumbnails(np.concatenate([targets, outputs.clip(targets.min(), targets.max())]))
    rows = {
        "input": thumbnails(inputs),
        "target": compared[: len(inputs)],
        "output": compared[len(inputs) :],
    }
    cells = [cell for name, row in rows.items() for cell in (markup.muted(name), *row)]
    style = f"display:grid;grid-template-columns:repeat({1 + len(inputs)},auto);gap:8px"
    return markup.tag("div", *cells, style=f"{style};justify-content:start;align-items:center")
