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


class Unlike(Exception):
    """Two trees differ in form. Its text says how."""


def paired(
    function: Callable[[Any, Any], Any],
    tree: Any,
    other: Any,
    is_leaf: Callable[[Any], bool] | None = None,
) -> Any:
    """`mapped`, where the function also gets the part of `other` that lies at the leaf's place.

    >>> paired(max, {"a": 1, "b": 5}, {"b": 2, "a": 3})
    {'a': 3, 'b': 5}
    """
    if not isinstance(tree, (tuple, list, dict)) or (is_leaf and is_leaf(tree)):
        return function(tree, other)
    if isinstance(tree, dict) and isinstance(other, dict) and tree.keys() == other.keys():
        return {key: paired(function, part, other[key], is_leaf) for key, part in tree.items()}
    if isinstance(tree, dict) or not isinstance(other, (tuple, list)) or len(tree) != len(other):
        raise unlike(tree, other)
    return rebuilt(tree, [paired(function, *parts, is_leaf) for parts in zip(tree, other)])


def unlike(tree: Any, other: Any) -> Unlike:
    def form(part: Any) -> str:
        if isinstance(part, dict):
            return f"a dict of {sorted(part, key=str)}"
        if isinstance(part, (tuple, list)):
            return f"a sequence of {len(part)}"
        return "nothing" if part is None else "one tensor"

    return Unlike(f"{form(tree)} and {form(other)}")


def holds_only_numbers(tree: Any) -> bool:
    """Whether this is a sequence to read as one array, unlike a dict or a list of arrays."""
    if isinstance(tree, (tuple, list)):
        return not hasattr(tree, "_fields") and all(map(holds_only_numbers, tree))
    return not isinstance(tree, (dict, Tensor, np.ndarray))


def rebuilt(sequence: Any, parts: list[Any]) -> Any:
    """The parts as a list, a tuple or a named tuple, whichever `sequence` is."""
    return type(sequence)(*parts) if hasattr(sequence, "_fields") else type(sequence)(parts)
