"""How a data set shows itself: some samples, and its credit."""

from __future__ import annotations

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.datasets.characters import Names
from autograd_lab.datasets.dataset import Dataset
from autograd_lab.datasets.texts import Text
from autograd_lab.display import markup
from autograd_lab.display.arrays import pixel_image
from autograd_lab.display.markup import Html

IMAGES, ROWS, COLUMNS, POINTS = 10, 5, 12, 500
MARKERS = "os^Dv<>p"  # so that classes differ in more than colour


def dataset_html(data: Dataset) -> Html:
    X, y = data.train
    sizes = f"{len(X):,} training and {len(data.test[0]):,} test examples"
    kind = f"{len(data.classes):,} classes" if data.classes else "regression"
    heading = markup.heading(data.name, sizes, markup.count(X.shape[1], "feature"), kind)
    if isinstance(data, Text):
        windows = [map(markup.code, pair) for pair in data.samples()]
        samples = markup.table(("X begins", "y begins"), [[*pair] for pair in windows])
        return markup.stack(heading, samples, markup.muted(data.credit))
    labels = [data.classes[k] if data.classes else markup.number(k.item()) for k in y[:IMAGES]]
    if data.image_shape:
        pictures = [_picture(row.reshape(data.image_shape)) for row in X[:IMAGES]]
        samples = markup.table((), [pictures, labels], "c" * IMAGES)
    elif isinstance(data, Names):
        rows = [(markup.code(data.decode(x)), x.tolist(), k) for x, k in zip(X[:ROWS], labels)]
        samples = markup.table(("context", "tokens", "next"), rows)
    else:
        numbers = [[markup.number(v, 3) for v in x[:COLUMNS].tolist()] for x in X[:ROWS]]
        header = (*data.feature_names[:COLUMNS], "y")
        samples = markup.table(header, [[*x, k] for x, k in zip(numbers, labels)], "r" * COLUMNS)
        if X.shape[1] == 2 and data.classes and len(data.classes) <= len(MARKERS):
            samples = markup.beside(_scatter(data), samples)
    return markup.stack(heading, samples, markup.muted(data.credit))


def _picture(pixels: Array) -> Html:
    zoom = max(1, 56 // max(pixels.shape))
    grey = np.rint(255 * (1 - pixels.clip(0, 1))).astype(np.uint8)
    return pixel_image(
        np.dstack([grey] * 3).repeat(zoom, 0).repeat(zoom, 1), "a sample", "margin:0"
    )


def _scatter(data: Dataset) -> Html:
    X, y = (array[:POINTS] for array in data.train)
    figure = markup.new_figure(3.6, 2.6)
    axes = figure.subplots()
    for k, (name, colour, marker) in enumerate(zip(data.classes or (), markup.PALETTE, MARKERS)):
        across, up = X[y == k].T
        axes.scatter(across, up, s=10, c=colour, marker=marker, linewidths=0, label=name)
    axes.tick_params(labelsize=8)
    axes.set_xlabel(data.feature_names[0], parse_math=False)
    axes.set_ylabel(data.feature_names[1], parse_math=False)
    for words in figure.legend(loc="outside right upper", fontsize=8, frameon=False).get_texts():
        words.set_parse_math(False)
    return markup.figure_image(figure, "the training points by class", dpi=96)
