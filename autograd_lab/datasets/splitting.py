"""The one rule that splits examples. It uses no random generator, so it is the same everywhere."""

from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autograd_lab.datasets.dataset import Examples

TEST_EVERY = 5


def mixed_order(count: int) -> list[int]:
    """A fixed shuffle: the row numbers, sorted by the SHA-256 of their decimal digits.

    >>> mixed_order(5)
    [4, 3, 0, 1, 2]
    """
    return sorted(range(count), key=lambda row: sha256(str(row).encode()).digest())


def split_rows(labels: NDArray[Any], first: int = 4) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Training and test rows: in mixed order, every fifth row of each label is for testing.

    >>> split_rows(np.zeros(5))
    (array([4, 3, 0, 1]), array([2]))
    """
    # Sources are sorted by class or by writer. Mixing makes any slice a fair batch.
    rows = np.array(mixed_order(len(labels)))
    mixed = labels[rows]
    held_out = np.zeros(len(rows), dtype=bool)
    for label in np.unique(labels):
        held_out[np.flatnonzero(mixed == label)[first::TEST_EVERY]] = True
    return rows[~held_out], rows[held_out]


def split(X: NDArray[Any], y: NDArray[Any], first: int = 4) -> tuple[Examples, Examples]:
    """Training and test examples. Integer targets are classes, and each is split on its own.

    >>> train, test = split(np.eye(10), np.arange(10) % 2)
    >>> np.bincount(train[1]), np.bincount(test[1])
    (array([4, 4]), array([1, 1]))
    """
    train, test = split_rows(y if y.dtype.kind == "i" else np.zeros(len(y)), first)
    return (X[train], y[train]), (X[test], y[test])
