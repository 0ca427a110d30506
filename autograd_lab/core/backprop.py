"""Backpropagation, whole: order the nodes, sweep them in reverse, and add where paths meet."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import NamedTuple

from autograd_lab.core.chain_rule import chain_rule, on_behalf_of
from autograd_lab.core.tensor import Tensor


class Term(NamedTuple):
    """One use of the chain rule: what `node` passed back to one of its inputs."""

    node: Tensor
    position: int  # which input
    upstream: Tensor  # the gradient of `node`
    term: Tensor  # upstream times the local derivative
    total: Tensor  # the input's gradient so far


def topological_order(
    roots: Iterable[Tensor], include: Callable[[Tensor], bool] = lambda node: True
) -> list[Tensor]:
    """All that leads to `roots`, with every node after its inputs."""
    found, unvisited = set(), list(roots)
    while unvisited:
        node = unvisited.pop()
        if node not in found and include(node):
            found.add(node)
            unvisited.extend(node.inputs)
    # A node is always made after its inputs, so the order of creation will do.
    return sorted(found, key=attrgetter("serial"))


def backpropagate(
    output: Tensor, seed: Tensor, order: list[Tensor], log: list[Term] | None = None
) -> dict[Tensor, Tensor]:
    """The gradient of `output` for each node in `order`, given `seed` as its own."""
    gradients = {output: seed}
    wanted = set(order)
    for node in reversed(order):
        # Every user of this node comes later in the order, so its gradient is complete by now.
        if node.inputs and node in gradients:
            with on_behalf_of(node):
                for position, term in chain_rule(node, gradients[node], wanted):
                    operand = node.inputs[position]
                    total = gradients[operand] + term if operand in gradients else term
                    gradients[operand] = total
                    if log is not None:
                        log.append(Term(node, position, gradients[node], term, total))
    return gradients
