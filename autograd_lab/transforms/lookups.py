"""The gradient of `table[index]` inside a loop, at a cost that does not grow with the table.

Adding each iteration's share to a total would take a pass over the whole table every time. So the
loop only collects the shares and their indices, and one scatter lays them all out afterwards.
"""

from __future__ import annotations

from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.arithmetic import Add
from autograd_lab.ops.indexing import Scatter
from autograd_lab.transforms.batching_rules import moved


def without_lookups(gradient: Tensor) -> tuple[Tensor | None, list[Tensor]]:
    """The sum of a gradient's other terms, and those that scatter at an index."""
    scatters, others, unvisited, seen = [], [], [gradient], set()
    while unvisited:
        x = unvisited.pop()
        if isinstance(x.op, Scatter) and x.inputs[1:]:
            scatters.append(x)
        elif type(x.op) is Add and x not in seen and all(y.shape == x.shape for y in x.inputs):
            unvisited += x.inputs
        else:
            others.append(x)
        seen.add(x)
    if not scatters:
        return gradient, []
    return sum(others[1:], others[0]) if others else None, scatters


def scatter_all_rows(scatter: Tensor, shares: Tensor, *indices: Tensor) -> Tensor:
    """The sum of one scatter over all iterations, given its inputs stacked."""
    op, rank = scatter.op, max(index.ndim for index in indices)
    assert isinstance(op, Scatter)
    aligned = (index.expand_dims(tuple(range(1, 1 + rank - index.ndim))) for index in indices)
    return op(moved(shares, 0, op.picked_axis(scatter.ndim)), *aligned)
