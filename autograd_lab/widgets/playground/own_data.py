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
    labels: Array  # what y called each class; none for a regression
    classes: tuple[str, ...]  # their names
    columns: tuple[str, ...]  # none if X did not name them

    def in_order(self, points: Any) -> Any:
        """From a DataFrame, the columns that X had, found by their names."""
        given = [str(name) for name in getattr(points, "columns", ())]
        if not given or not self.columns or given == list(self.columns):
            return points
        if all(given.count(name) == 1 for name in self.columns):
            return points.iloc[:, [given.index(name) for name in self.columns]]
        if given == ["0", "1"]:  # pandas's names for columns that have none
            return points
        raise ShapeError(
            f"the network learnt from the columns {list(self.columns)}, but these points have "
            f"{given}. Rename them, or pass an array with the columns in that order."
        )


def own_data(data: Any) -> OwnData:
    """From `(X, y)` or a data set. Text or a few whole numbers in y are classes.

    >>> own = own_data(([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"]))
    >>> own.targets.tolist(), own.classes
    ([0, 1, 1, 0], ('no', 'yes'))
    """
    columns: Any = ()
    classes: Any = None
    if isinstance(data, Dataset):
        X, y = map(np.concatenate, zip(data.train, data.test))
        classes, columns = data.classes, data.feature_names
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
    targets, labels = _targets(y, len(points), are_classes=bool(classes))
    names = tuple(str(classes[label] if classes else label) for label in labels)
    columns = tuple(map(str, getattr(X, "columns", columns)))
    return OwnData(points.astype(float), targets, labels, names, columns)


def _targets(y: Any, count: int, are_classes: bool) -> tuple[Array, Array]:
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
    labels, firsts, numbers = np.unique(values, return_index=True, return_inverse=True)
    if len(labels) < 2:
        raise ValueError("y is the same for every point, so there is nothing to learn")
    if len(labels) <= MOST_UNITS and (is_text or (labels % 1 == 0).all()):
        return numbers, np.array(items)[firsts]
    if is_text or are_classes:
        raise ValueError(f"the Playground draws up to {MOST_UNITS} classes, not {len(labels)}")
    return values.astype(float), np.empty(0)
