"""Writes a fused step as a Python function of nested loops.

Its arrays are flat pointers, and its sizes come as one more argument. So the same function serves
every batch size, and every layer that does the same work.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autograd_lab.backends.native.fusion import Fused
from autograd_lab.backends.native.layouts import StandIns, strides_of
from autograd_lab.backends.native.primitives import Put, Unusual, scalar_form, type_name
from autograd_lab.compiler.passes.algebra import number
from autograd_lab.core.arrays import Array
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Step
from autograd_lab.ops.collapsing import kept
from autograd_lab.ops.reductions import Reduction

COUNTERS = "ijklmnopqrstuvw"
PLAIN_NUMBERS = (0, 1, 2, -1, 0.5, -0.5)  # others, such as 1/batch, are read from memory
# For each reduction: what it starts from, and how it takes in one more number.
REDUCTIONS = {
    "sum": (0, "add_in_any_order({0}, {1})"),
    "max": (-math.inf, "larger({0}, {1})"),
    "min": (math.inf, "-larger(-{0}, -{1})"),
}


class Function(NamedTuple):
    """A loop's source, from the bracket after its name, and the types that its pointers lead to."""

    text: str
    types: tuple[str, ...]


class Operand(NamedTuple):
    value: Tensor | None  # None for the flag that `Unusual` sets
    part: Callable[[Array], Array] = np.asarray  # where in the value the loop begins


class Loop(NamedTuple):
    function: Function
    operands: list[Operand]
    sizes: list[int]
    starts: dict[Tensor, float]  # the results that must be filled with a number beforehand
    outer_strides: list[int]  # of each operand. Empty, if the outermost loop cannot be shared out.
    outer_sums: list[int]  # the operands that add up over that loop


class Access(NamedTuple):
    """One of a loop's arrays."""

    name: str
    operand: Operand
    type: str
    strides: Sequence[int]  # for each axis of the loop


def write_loop(step: Step, arrays: StandIns) -> Loop:
    assert isinstance(step.op, Fused)
    return LoopWriter(step.op, set(step.outputs), arrays).loop()


class LoopWriter:
    def __init__(self, op: Fused, outputs: set[Tensor], arrays: StandIns) -> None:
        self.op, self.sizes = op, dict[str, int]()
        self.names: dict[Tensor, str] = {}
        self.reads: dict[Tensor, Access] = {}
        self.writes: dict[Tensor, Access] = {}
        made = {step.output for step in op.steps}
        for step in op.steps:
            for x in step.inputs[: 1 if isinstance(step.op, Put) else None]:
                if number(x) in PLAIN_NUMBERS:
                    self.names[x] = f"{type_name(x.dtype)}({number(x)})"
                elif x not in made and x not in self.reads:
                    self.reads[x] = self._access(f"x{len(self.reads)}", Operand(x), arrays[x])
            if (y := step.output) in outputs and not isinstance(step.op, Unusual):
                operand, array = Operand(y), arrays[y]
                if isinstance(step.op, Put):
                    operand, array = Operand(y, step.op.part), step.op.part(array)
                elif isinstance(step.op, Reduction):
                    array = array.reshape(kept(op.space, step.op.axes(step.inputs[0])))
                self.writes[y] = self._access(f"y{len(self.writes)}", operand, array)
        self.counts = self._arrange_axes()
        self.before: list[list[str]] = [[] for _ in range(len(self.counts) + 1)]  # by depth
        self.after: list[list[str]] = [[] for _ in self.before]
        self.starts: dict[Tensor, float] = {}

    def _access(self, name: str, operand: Operand, array: Array) -> Access:
        strides = list(strides_of(np.broadcast_to(array, self.op.space)))
        return Access(name, operand, type_name(array.dtype), strides)

    def _arrange_axes(self) -> list[int]:
        """Go through memory in order, and make one loop of two wherever every array allows it."""
        space, every = self.op.space, [*self.reads.values(), *self.writes.values()]
        columns = [[each.strides[axis] for each in every] for axis in range(len(space))]
        axes = [(size, strides) for size, strides in zip(space, columns) if size > 1]
        axes.sort(key=lambda axis: -sum(map(abs, axis[1])))
        merged: list[tuple[int, list[int]]] = []
        for size, strides in axes:
            if merged and merged[-1][1] == [size * stride for stride in strides]:
                size *= merged.pop()[0]
            merged.append((size, strides))
        for position, each in enumerate(every):
            each.strides[:] = [strides[position] for _, strides in merged]  # type: ignore[index]
        return [size for size, _ in merged]

    def _size(self, name: str, value: int) -> str:
        self.sizes[name] = value
        return name

    def _element(self, array: Access) -> str:
        """Strides that follow from the loops' own counts are written in those."""
        terms, span, factors = [], 1, list[str]()
        for axis in reversed(range(len(self.counts))):
            if stride := array.strides[axis]:
                counter = COUNTERS[axis]
                if stride != span:
                    factors = [self._size(f"{array.name}_{counter}", stride)]
                terms.append(" * ".join([counter, *factors]))
                span, factors = stride * self.counts[axis], [f"n_{counter}", *factors]
        return f"{array.name}[{' + '.join(reversed(terms)) or 0}]"

    def _name(self, x: Tensor) -> str:
        if x not in self.names:
            element = self._element(array := self.reads[x])
            self._assign(x, element + " != 0" * (array.type == "boolean"), _depth(array))
        return self.names[x]

    def _assign(self, x: Tensor, expression: str, depth: int = -1) -> None:
        self.names[x] = f"v{sum(name[0] == 'v' for name in self.names.values())}"
        self.before[depth].append(f"{self.names[x]} = {expression}")

    def _write_step(self, step: Step) -> None:
        y, body = step.output, self.before[-1]
        if form := scalar_form(step):
            self._assign(y, form.format(*map(self._name, step.inputs), type=type_name(y.dtype)))
            if y in self.writes:
                body.append(f"{self._element(self.writes[y])} = {self.names[y]}")
            return
        x = self._name(step.inputs[0])
        if isinstance(step.op, Put):
            body.append(f"{self._element(self.writes[y])} {'+' * step.op.adds}= {x}")
        elif isinstance(step.op, Unusual):
            body.append(f"is_unusual |= {x}")
        else:
            self._write_reduction(step, x, self.writes[y])

    def _write_reduction(self, step: Step, x: str, result: Access) -> None:
        """Along the innermost axes the total stays in a register, and along others in memory."""
        (start, form), depth, place = (
            REDUCTIONS[step.op.name],
            _depth(result),
            self._element(result),
        )
        total = f"total_{result.name}"
        if depth < len(self.counts):
            first = str(start).replace("inf", "math.inf")
            self.before[depth].append(f"{total} = {result.type}({first})")
            self.before[-1].append(f"{total} = {form.format(total, x)}")
            x = total
        if not all(result.strides[:depth]):
            self.starts[step.output], x = start, form.format(place, x)
        (self.after if depth < len(self.counts) else self.before)[depth].append(f"{place} = {x}")

    def loop(self) -> Loop:
        arrays = [*self.reads.values(), *self.writes.values()]
        for counter, count in zip(COUNTERS, self.counts, strict=len(self.counts) > len(COUNTERS)):
            self._size(f"n_{counter}", count)
        if any(isinstance(step.op, Unusual) for step in self.op.steps):
            arrays.append(Access("flag", Operand(None), "boolean", [0] * len(self.counts)))
            self.before[0].append("is_unusual = False")
            self.after[0].append("if is_unusual: flag[0] = True")
        for step in self.op.steps:
            self._write_step(step)

        lines = self.before[-1] + self.after[-1]
        for depth in reversed(range(len(self.counts))):
            header = f"for {COUNTERS[depth]} in range(n_{COUNTERS[depth]}):"
            lines = [*self.before[depth], header, *_indented(lines), *self.after[depth]]
        lines[:0] = [f"{name} = sizes[{position}]" for position, name in enumerate(self.sizes)]
        heading = f"({', '.join([*(array.name for array in arrays), 'sizes'])}):"
        types = (*(array.type for array in arrays), "int64")
        function = Function("\n".join([heading, *_indented(lines)]), types)
        operands, sizes = [x.operand for x in arrays], [*self.sizes.values()]
        return Loop(function, operands, sizes, self.starts, *self._sharing(arrays))

    def _sharing(self, arrays: list[Access]) -> tuple[list[int], list[int]]:
        """Turns of the outermost loop can run at once if they write to different places."""
        sums = []
        for step in self.op.steps if self.counts else ():
            if array := self.writes.get(step.output):
                outer, *inner = map(abs, array.strides)
                if not outer and step.op.name == "sum":
                    sums.append([each.name for each in arrays].index(array.name))
                elif outer <= sum(stride * (n - 1) for stride, n in zip(inner, self.counts[1:])):
                    return [], []
        return [stride for array in arrays for stride in array.strides[:1]], sums


def _depth(array: Access) -> int:
    """How many of the loops, from the outermost, decide which of its elements is meant."""
    return max((axis + 1 for axis, stride in enumerate(array.strides) if stride), default=0)


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _simple(statement: str, type: str) -> Function:
    return Function(
        f"(x, y, sizes):\n    for i in range(sizes[0]):\n        {statement}", (type, type, "int64")
    )


def filling(type: str) -> Function:
    return _simple("y[i] = x[0]", type)


def adding(type: str) -> Function:
    return _simple("y[i] += x[i]", type)


def copying(type: str) -> Function:
    return _simple("y[i] = x[i]", type)
