"""The one topological sort, for tensors and for the nodes of an edited graph alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

Node = TypeVar("Node")


def topological_order(
    roots: Iterable[Node],
    include: Callable[[Node], bool] = lambda node: True,
    inputs_of: Callable[[Node], Sequence[Any]] = attrgetter("inputs"),
    age: Callable[[Node], int] = attrgetter("serial"),
) -> list[Node]:
    """All that leads to `roots`, with every node after its inputs, and otherwise oldest first."""
    waiting: dict[Node, Sequence[Node]] = {}
    unvisited = list(roots)
    while unvisited:
        node = unvisited.pop()
        if node not in waiting and include(node):
            waiting[node] = inputs = inputs_of(node)
            unvisited += inputs

    order, stack = [], sorted(waiting, key=age, reverse=True)
    are_done = waiting.keys().isdisjoint
    while stack:
        if (node := stack.pop()) in waiting:
            if are_done(waiting[node]):
                order.append(node)
                del waiting[node]
            else:  # only an edit can give a node an input that is younger than itself
                stack += [node, *waiting[node]]
    return order
