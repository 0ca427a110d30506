"""Trees: tuples, lists and dicts inside each other, with anything else as their leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autograd_lab.core.tensor import Tensor

Path = tuple[Any, ...]  # the keys that lead from a tree's root to one of its leaves


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every leaf with its path.

    >>> list(leaves({"a": [1, 2]}))
    [(('a', 0), 1), (('a', 1), 2)]
    """
    if not isinstance(tree, (tuple, list, dict)):
        yield path, tree
        return
    for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield from leaves(part, (*path, key))


def mapped(
    function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """A tree of the same form, with function(leaf) in place of each leaf."""
    if not isinstance(tree, (tuple, list, dict)) or (is_leaf and is_leaf(tree)):
        return function(tree)
    if isinstance(tree, dict):
        return {key: mapped(function, part, is_leaf) for key, part in tree.items()}
    return rebuilt(tree, [mapped(function, part, is_leaf) for part in tree])


def holds_only_numbers(tree: Any) -> bool:
    """Whether this is a sequence to read as one array, unlike a dict or a list of arrays."""
    if isinstance(tree, (tuple, list)):
        return all(map(holds_only_numbers, tree))
    return not isinstance(tree, (dict, Tensor, np.ndarray))


def rebuilt(sequence: Any, parts: list[Any]) -> Any:
    """The parts as a list, a tuple or a named tuple, whichever `sequence` is."""
    return type(sequence)(*parts) if hasattr(sequence, "_fields") else type(sequence)(parts)
