"""Lays the gradients of many slices of one tensor into a single array."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from autograd_lab.compiler.computation import Computation, Uses, rewrite
from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.arithmetic import Add
from autograd_lab.ops.indexing import Scatter

FEWEST = 3  # scatters in one sum


class ScatterAll(Op, built_in=True, listed=False):
    """The sum of several scatters. Its inputs are theirs, one after the other."""

    name, latex, operands, least_kind = "scatter_all", r"\operatorname{scatter}(#*)", None, None

    def __init__(self, scatters: Sequence[Tensor]) -> None:
        self._parts = [(node.op, len(node.inputs)) for node in scatters]
        self._shape = scatters[0].shape

    def infer_shape(self, *inputs: Tensor) -> Shape:
        return self._shape

    def kernel(self, *arrays: Array, out: Array) -> None:
        out.fill(0)
        remaining = iter(arrays)
        for op, count in self._parts:
            assert isinstance(op, Scatter)
            op.add_to(out, *itertools.islice(remaining, count))


def gather_scatters(computation: Computation) -> Computation:
    if sum(isinstance(node.op, Scatter) for node in computation.order) < FEWEST:
        return computation
    readers = Uses(x for node in computation.order for x in node.inputs)
    readers.update(computation.roots)

    def is_term_of(total: Tensor, x: Tensor) -> bool:
        return readers[x] == 1 and (x.shape, x.guard) == (total.shape, total.guard)

    # The rule is asked about every node in order, but must act only at the end of a long sum.
    sums = [node for node in computation.order if isinstance(node.op, Add)]
    partial = {x for total in sums for x in total.inputs if is_term_of(total, x)}
    olds, is_partial = iter(computation.order), set()

    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        if next(olds) in partial:
            is_partial.add(node)
        if node in is_partial or not isinstance(node.op, Add):
            return None
        scatters: list[Tensor] = []
        others: list[Tensor] = []
        unvisited = list(node.inputs)
        while unvisited:
            x = unvisited.pop()
            if x in is_partial and isinstance(x.op, Add):
                unvisited += x.inputs
            else:
                (scatters if x in is_partial and isinstance(x.op, Scatter) else others).append(x)
        if len(scatters) < FEWEST:
            return None
        return sum(others, ScatterAll(scatters)(*(x for part in scatters for x in part.inputs)))

    reason = "A slice's gradient is zero elsewhere, so the slices of one tensor can share an array."
    return rewrite(computation, rule, "gather scatters", reason)
