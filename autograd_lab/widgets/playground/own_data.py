"""The user's own points, checked and ready to be written into code."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.arrays import Array, as_array
from autograd_lab.datasets.dataset import Dataset
from autograd_lab.errors import MissingValueError, ShapeError
from autograd_lab.widgets.playground.settings import MOST_UNITS

FEWEST_POINTS, MOST_POINTS = 4, 20_000


class OwnData(NamedTuple):
    points: Array
    targets: Array  # class numbers from 0, or the values to fit
    classes: tuple[str, ...]  # none for a regression
    columns: tuple[str, ...]


def own_data(data: Any) -> OwnData:
    """From `(X, y)` or a data set. Text or a few whole numbers in y are classes.

    >>> own = own_data(([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"]))
    >>> own.targets.tolist(), own.classes
    ([0, 1, 1, 0], ('no', 'yes'))
    """
    columns: Any = ("x₁", "x₂")
    if isinstance(data, Dataset):
        X, y = map(np.concatenate, zip(data.train, data.test))
        y, columns = np.array(data.classes)[y] if data.classes else y, data.feature_names
    elif isinstance(data, (tuple, list)) and len(data) == 2:
        X, y = data
    else:
        raise TypeError(f"data is the name of a set or a pair (X, y), not {type(data).__name__}")
    points = as_array(X)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ShapeError(
            f"X needs two columns, to be drawn in the plane, but has shape {points.shape}. "
            "Choose two, as in X[:, :2], or use al.Trainer."
        )
    if not FEWEST_POINTS <= len(points) <= MOST_POINTS:
        raise ShapeError(
            f"the Playground takes {FEWEST_POINTS} to {MOST_POINTS:,} points, not {len(points):,}"
        )
    if not np.isfinite(points).all():
        raise MissingValueError("X holds NaN or infinity: drop those rows first")
    names = tuple(map(str, getattr(X, "columns", columns)))
    return OwnData(points.astype(float), *_targets(y, len(points)), names)


def _targets(y: Any, count: int) -> tuple[Array, tuple[str, ...]]:
    given = np.asarray(y, dtype=object)
    if given.shape not in ((count,), (count, 1)):
        raise ShapeError(
            f"y needs one value for each of {count} points, but has shape {given.shape}"
        )
    items = given.ravel().tolist()
    is_text = all(isinstance(item, str) for item in items)
    if not is_text and any(isinstance(item, str) for item in items):
        raise MissingValueError("y mixes text with numbers or missing values: drop or fill those")
    values = np.array(items) if is_text else as_array(y).ravel()
    if not is_text and not np.isfinite(values).all():
        raise MissingValueError("y holds NaN or infinity: drop those rows first")
    labels, numbers = np.unique(values, return_inverse=True)
    if len(labels) < 2:
        raise ValueError("y is the same for every point, so there is nothing to learn")
    if len(labels) <= MOST_UNITS and (is_text or (labels % 1 == 0).all()):
        return numbers, tuple(map(str, labels))
    if is_text:
        raise ValueError(f"the Playground draws up to {MOST_UNITS} classes, not {len(labels)}")
    return values.astype(float), ()
