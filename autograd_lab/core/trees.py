"""Trees: tuples, lists and dicts inside each other, with anything else as their leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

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


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same form, with function(leaf) in place of each leaf."""
    if isinstance(tree, dict):
        return {key: mapped(function, part) for key, part in tree.items()}
    if isinstance(tree, (tuple, list)):
        return rebuilt(tree, [mapped(function, part) for part in tree])
    return function(tree)


def rebuilt(sequence: Any, parts: list[Any]) -> Any:
    """The parts as a list, a tuple or a named tuple, whichever `sequence` is."""
    return type(sequence)(*parts) if hasattr(sequence, "_fields") else type(sequence)(parts)
