"""Backpropagation, whole: sweep the nodes in reverse order, and add where paths meet."""

from __future__ import annotations

from typing import NamedTuple

from autograd_lab.core.chain_rule import chain_rule
from autograd_lab.core.tensor import Tensor


class Term(NamedTuple):
    """One use of the chain rule: what `node` passed back to one of its inputs."""

    node: Tensor
    position: int  # which input
    upstream: Tensor  # the gradient of `node`
    term: Tensor  # upstream times the local derivative
    total: Tensor  # the input's gradient so far


def backpropagate(
    seeds: dict[Tensor, Tensor], order: list[Tensor], log: list[Term] | None = None
) -> dict[Tensor, Tensor]:
    """The gradient of each node in a topological `order`, given the `seeds` of the outputs."""
    gradients = dict(seeds)
    wanted = set(order)
    for node in reversed(order):
        # Every user of this node comes later in the order, so its gradient is complete by now.
        if node.inputs and node in gradients:
            for position, term in chain_rule(node, gradients[node], wanted):
                operand = node.inputs[position]
                total = gradients[operand] + term if operand in gradients else term
                gradients[operand] = total
                if log is not None:
                    log.append(Term(node, position, gradients[node], term, total))
    return gradients
