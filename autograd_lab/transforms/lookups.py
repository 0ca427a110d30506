"""The gradient of `table[index]` inside a loop, at a cost that does not grow with the table.

Adding each iteration's share to a total would take a pass over the whole table every time. So the
loop only collects the shares and their indices, and one scatter lays them all out afterwards. A
checkpoint leaves its scatters outside too, where a loop around it can find them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from autograd_lab.core.dims import is_known
from autograd_lab.core.guards import OrElse, route
from autograd_lab.core.op import Op
from autograd_lab.core.primitives import ZerosLike
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.arithmetic import Add
from autograd_lab.ops.indexing import Scatter, scatter
from autograd_lab.ops.rearranging import shaped
from autograd_lab.ops.shapes import Reshape, Transpose
from autograd_lab.transforms.batching_rules import moved
from autograd_lab.transforms.saving import everywhere

SLIVER = 64  # a fixed slice counts as a lookup if the table is at least this many times larger


class Lookup(NamedTuple):
    """One term of a table's gradient: a scatter, and the views that lead from it to the table."""

    op: Scatter
    inputs: Sequence[Tensor]  # the share, and its indices
    views: tuple[Op, ...] = ()

    def term(self, share: Tensor, *indices: Tensor) -> Tensor:
        """The share, laid out in the table's shape."""
        term = scatter(self.op.key, self.op.shape, share, *indices)
        for view in self.views:
            term = view(term)
        return term

    def total(self, shares: Tensor, *indices: Tensor) -> Tensor:
        """The sum over all iterations, given the inputs stacked."""
        if indices:
            rank = max(index.ndim for index in indices)
            shapes = ((x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:]) for x in indices)
            aligned = map(shaped, indices, shapes)
            return self.term(moved(shares, 0, self.op.picked_axis(len(self.op.shape))), *aligned)
        return self.term(shares.sum(0))


def without_lookups(gradient: Tensor) -> tuple[Tensor | None, list[Lookup]]:
    """The sum of a gradient's other terms, and its lookups."""
    others, lookups, unvisited, seen = [], [], [gradient], set()
    while unvisited:
        x = unvisited.pop()
        if type(x.op) is Add and x not in seen and all(y.shape == x.shape for y in x.inputs):
            unvisited += x.inputs
            seen.add(x)
        else:
            rest, found = _split_term(x)
            others += [] if rest is None else [rest]
            lookups += found
    if not lookups:
        return gradient, []
    return sum(others[1:], others[0]) if others else None, lookups


def _split_term(x: Tensor) -> tuple[Tensor | None, list[Lookup]]:
    match x.op, x.inputs:
        case Scatter() as op, (share, *indices):
            if indices or (is_known(x.shape + share.shape) and SLIVER * share.size <= x.size):
                return None, [Lookup(op, [everywhere(route(y, x.guard)) for y in x.inputs])]
        case Transpose() | Reshape() as op, (inner,):
            rest, lookups = without_lookups(inner)
            if lookups:
                viewed = [each._replace(views=(*each.views, op)) for each in lookups]
                return None if rest is None else op(rest), viewed
        case OrElse() as op, (inner, default) if type(default.op) is ZerosLike:
            rest, lookups = without_lookups(inner)
            if lookups:
                return None if rest is None else op(rest, default), lookups
    return x, []
