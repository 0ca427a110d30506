"""Pictures of a model's answers: a confusion matrix, and images with what was made of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.training.chart import COLOURS
from autograd_lab.widgets.panels import pictures

CLASS_COLOURS = (COLOURS["train"], *markup.PALETTE[1:])
RIGHT, WRONG = markup.GREEN, markup.VERMILION
IMAGES, COLUMNS = 24, 8
TABLE_CLASSES, MAP_CLASSES = 16, 128  # the most that fit as numbers, and as colours


def class_colour(label: int) -> str:
    return CLASS_COLOURS[label % len(CLASS_COLOURS)]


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
    labels = [tag("th", markup.shorten(name, 10), style="padding:0 6px") for name in names]
    rows = [tag("tr", tag("th"), *labels)]
    for i, label in enumerate(labels):
        cells = [
            tag("td", n, style=f"background:{markup.tint(RIGHT if i == j else WRONG, 0.7 * share)}")
            if n
            else Html('<td style="opacity:0.3">·</td>')
            for j, (n, share) in enumerate(zip(counts[i].tolist(), strength[i].tolist()))
        ]
        rows.append(tag("tr", label, *cells))
    style = "border-collapse:collapse;text-align:center;line-height:21px"
    return tag("table", *rows, style=f"{style};min-width:{min(60 * classes, 330)}px")


def gallery(images: Array, predicted: Array, true: Array, names: Sequence[str]) -> Html:
    """Images with the predicted class under each. A mistake also names the true one."""
    predicted, true = predicted.ravel(), true.ravel()
    chosen = np.argsort(predicted == true, kind="stable")[:IMAGES]
    captions = []
    for guess, label in zip(predicted[chosen], true[chosen]):
        words = [markup.shorten(names[k], 8) for k in (guess, label)]
        colour, text = (RIGHT, words[0]) if guess == label else (WRONG, ", not ".join(words))
        captions.append(tag("span", text, style=f"color:{colour};font:bold 11px sans-serif"))
    return _grid([markup.stack(*card) for card in zip(_thumbnails(images[chosen]), captions)])


def reconstructions(images: Array, outputs: Array) -> Html:
    images, outputs = images[:COLUMNS], outputs[:COLUMNS]
    below = _thumbnails(outputs.clip(images.min(), images.max()))
    return _grid([markup.stack(*pair) for pair in zip(_thumbnails(images), below)])


def _thumbnails(images: Array) -> list[Html]:
    """Images of shape (count, channels, height, width). One channel is shown as grey."""
    count, _, height, width = images.shape
    shades = (images - images.min()) / (np.ptp(images) or 1)
    colours = np.broadcast_to(np.moveaxis(shades, 1, -1), (count, height, width, 3))
    return [pictures.pixels(image, "sample", f"{pictures.SHARP};width:48px") for image in colours]


def _grid(cards: list[Html]) -> Html:
    style = f"display:grid;grid-template-columns:repeat({COLUMNS},auto);gap:6px 8px"
    return tag("div", *cards, style=f"{style};justify-content:start;text-align:center")
