"""Lays the gradients of many slices of one tensor into a single array."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.ir.rewriting import Rewriter, rewrite
from autograd_lab.ops.arithmetic import Add
from autograd_lab.ops.indexing import Scatter

FEWEST = 3  # scatters in one sum


class ScatterAll(Op, built_in=True, listed=False):
    """The sum of several scatters. Its inputs are theirs, one after the other."""

    name, latex, operands, least_kind = "scatter_all", r"\operatorname{scatter}(#*)", None, None

    def __init__(self, scatters: Sequence[Step]) -> None:
        self.scatters: list[Any] = [(step.op, len(step.inputs)) for step in scatters]
        self._shape = scatters[0].output.shape

    def infer_shape(self, *inputs: Tensor) -> Shape:
        return self._shape

    def kernel(self, *arrays: Array, out: Array) -> None:
        out.fill(0)
        remaining = iter(arrays)
        for op, count in self.scatters:
            op.add_to(out, *itertools.islice(remaining, count))


def with_scatters_gathered(block: Block) -> Block:
    # The rule is asked about every addition in order, but must act only at the end of a long sum.
    partial = {
        x
        for step in block.steps
        for x in step.inputs
        if isinstance(step.op, Add) and block.uses[x] == 1
        if (x.shape, x.guard) == (step.output.shape, step.guard)
    }

    def rule(step: Step, before: Rewriter) -> Tensor | None:
        if step.output in partial:
            return None
        scatters: list[Step] = []
        others: list[Tensor] = []
        unvisited = list(step.inputs)
        while unvisited:
            x = unvisited.pop()
            made = before.made_by(x, (Add, Scatter)) if x in partial else None
            if made is None:
                others.append(x)
            elif isinstance(made.op, Add):
                unvisited += made.inputs
            else:
                scatters.append(made)
        if len(scatters) < FEWEST:
            return None
        return sum(others, ScatterAll(scatters)(*(x for part in scatters for x in part.inputs)))

    return rewrite(block, rule, Add)
