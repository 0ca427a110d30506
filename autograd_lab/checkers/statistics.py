"""What a gradient would be if the means and sums that lie after a tensor were constants."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autograd_lab.core.arrays import Array
from autograd_lab.core.backprop import backpropagate
from autograd_lab.core.context import Setting
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.reductions import Reduction

MOST_STATISTICS = 6  # that are also tried one at a time


def with_constant_statistics(tensor: Tensor, live: Sequence[Tensor]) -> Iterator[Array]:
    """`live` are the tensors that a backward pass has left a gradient on."""
    after = {tensor: None}
    for node in sorted(live, key=lambda node: node.serial):
        if any(operand in after for operand in node.inputs):
            after[node] = None
    loss = next(reversed(after))
    order = topological_order([loss], after.__contains__)

    # A statistic is a reduction that is spread out again, unlike the one that ends a loss.
    widest = dict.fromkeys(order, 0)
    for node in reversed(order):
        for operand in filter(widest.__contains__, node.inputs):
            widest[operand] = max(widest[operand], widest[node], node.size)
    statistics = [n for n in order[1:] if isinstance(n.op, Reduction) and widest[n] > n.size]

    singles = [{node} for node in statistics[:MOST_STATISTICS]] if statistics[1:] else []
    for constants in [set(statistics), *singles] if statistics else []:
        with Setting(recording=False, branches=(), site=None):
            varying = [node for node in order if node not in constants]
            found = backpropagate({loss: as_tensor(loss.grad)}, varying)
        if tensor in found:
            yield found[tensor].value
