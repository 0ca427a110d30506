"""The record that every loader returns, and how it prints."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autograd_lab.core.showable import Showable

Examples = tuple[NDArray[Any], NDArray[Any]]

SAMPLES_SHOWN = 5
LINE_WIDTH = 88
SHADES = np.array(list(" .:+#@"))


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Showable):
    """Training and test examples, each as `(X, y)` with one example per row.

    Label `k` means `classes[k]`; a regression set has no classes. Column `j` of `X` holds
    `feature_names[j]`. A row that is an image reshapes to `image_shape`, (height, width).

    >>> X, y = np.array([[0.5], [-2.0], [1.5]]), np.array([1, 0, 1])
    >>> Dataset("signs", (X[:2], y[:2]), (X[2:], y[2:]), ("minus", "plus"), "Made up.", ("x",))
    signs: 2 training and 1 test examples
    X: float64 (N, 1)   y: int64 (N,)
    classes: minus, plus
    <BLANKLINE>
        x      y
     0.50   plus
    -2.00  minus
    <BLANKLINE>
    Made up.
    """

    name: str
    train: Examples
    test: Examples
    classes: tuple[str, ...] | None
    credit: str
    feature_names: tuple[str, ...]
    image_shape: tuple[int, int] | None = None

    def __repr__(self) -> str:
        X, y = self.train
        lines = [
            f"{self.name}: {len(X):,} training and {len(self.test[0]):,} test examples",
            f"X: {_layout(X)}   y: {_layout(y)}",
        ]
        lines += self._class_lines()
        lines += ["", *self._sample_lines(), "", *textwrap.wrap(self.credit, LINE_WIDTH)]
        return "\n".join(line.rstrip() for line in lines)

    def _class_lines(self) -> list[str]:
        if not self.classes:
            return []
        return textwrap.wrap("classes: " + ", ".join(self.classes), LINE_WIDTH)

    def _sample_lines(self) -> list[str]:
        X, y = (array[:SAMPLES_SHOWN] for array in self.train)
        labels = [self.classes[each] if self.classes else f"{each.item():.2f}" for each in y]
        if self.image_shape:
            height, width = self.image_shape
            shown = max(1, LINE_WIDTH // (width + 2))
            images = X[:shown].reshape(-1, height, width)
            columns = [[*_draw(image), label] for image, label in zip(images, labels)]
            return _side_by_side(columns, align="^")
        columns = [
            [name, *(f"{value:.2f}" for value in values)]
            for name, values in zip(self.feature_names, X.T)
        ]
        return _side_by_side([*columns, ["y", *labels]], align=">")


def pixel_names(height: int, width: int) -> tuple[str, ...]:
    """Names for the columns of flattened images.

    >>> pixel_names(1, 2)
    ('pixel_0_0', 'pixel_0_1')
    """
    return tuple(f"pixel_{row}_{column}" for row in range(height) for column in range(width))


def _layout(array: NDArray[Any]) -> str:
    sizes = ", ".join(str(size) for size in array.shape[1:])
    return f"{array.dtype} (N, {sizes})" if sizes else f"{array.dtype} (N,)"


def _draw(image: NDArray[Any]) -> list[str]:
    # A character is twice as tall as it is wide, so each one covers two rows of pixels.
    rows = [image[top : top + 2].mean(axis=0) for top in range(0, len(image), 2)]
    levels = np.rint(np.clip(rows, 0, 1) * (len(SHADES) - 1)).astype(int)
    return ["".join(row) for row in SHADES[levels]]


def _side_by_side(columns: list[list[str]], align: str) -> list[str]:
    widths = [max(map(len, column)) for column in columns]
    return [
        "  ".join(f"{cell:{align}{width}}" for cell, width in zip(row, widths))
        for row in zip(*columns)
    ]
