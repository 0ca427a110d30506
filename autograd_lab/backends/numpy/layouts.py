"""Passes about how arrays lie in memory."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from autograd_lab.backends.numpy.kernels import Bits, ColumnOrder
from autograd_lab.compiler.computation import Pack, Stored
from autograd_lab.compiler.memory import Placement, nbytes
from autograd_lab.compiler.passes.algebra import is_fresh, order_of, reshaped, transposed
from autograd_lab.compiler.passes.nesting import Recall
from autograd_lab.compiler.pipeline import block_pass
from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import Variable
from autograd_lab.core.primitives import Identity
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.ir.rewriting import Rewriter, rewrite
from autograd_lab.ops.creation import Copy
from autograd_lab.ops.linear_algebra import MatMul
from autograd_lab.ops.reductions import Mean, Sum
from autograd_lab.ops.shapes import Reshape, Transpose, inverse
from autograd_lab.ops.sparse import Densify

LARGE_WEIGHT = 4096  # elements
SHOWS_WHOLE = (Reshape, Identity, Bits, Recall)  # views of all of an array, in the same order


class Transposed(Stored):
    """The transpose of a weight that is stored column by column."""

    def __init__(self, weight: Stored) -> None:
        super().__init__(weight.variables, None, "parameter")
        self.weight, self.shape = weight, weight.shape[::-1]

    def read(self) -> Array:
        return np.ascontiguousarray(super().read().T)


@block_pass(
    "store transposed",
    "BLAS is faster when the right factor lies row by row, so a first layer's W is kept as Wᵀ.",
    only=Pack,
)
def store_transposed(block: Block) -> Block:
    users = defaultdict(list)
    for step in block.steps:
        for x in step.inputs:
            users[x].append(step)
    roots = set(block.roots)

    def sole_use(x: Tensor, kind: type) -> Step | None:
        is_sole = len(users[x]) == 1 and x not in roots and isinstance(users[x][0].op, kind)
        return users[x][0] if is_sole else None

    packs = (step for step in block.steps if isinstance(step.op, Pack))
    gradient_of = {w: x for step in packs for w, x in zip(step.op.weights, step.inputs)}  # type: ignore[attr-defined]
    chosen: dict[Tensor, Transposed] = {}
    for x in block.sources:
        if isinstance(x, Stored) and x.ndim == 2 and x.size >= LARGE_WEIGHT:
            flip = sole_use(x, Transpose)
            if flip and order_of(flip) == (1, 0) and sole_use(flip.output, MatMul):
                if x.variables[0] in gradient_of:
                    chosen[x] = Transposed(x)
    weights = {x.variables[0] for x in chosen.values()}
    gradients = {gradient_of[weight] for weight in weights}

    def rule(step: Step, before: Rewriter) -> Tensor | None:
        match step.op, step.inputs:
            case Transpose(), (x,) if x in chosen:
                return chosen[x]
            case MatMul(), (a, b) if step.output in gradients and a.ndim == b.ndim == 2:
                return (transposed(b, before) @ transposed(a, before)).T
            case Pack() as op, parts:
                pairs = zip(op.weights, parts)
                return op(*(transposed(x, before) if w in weights else x for w, x in pairs))
        return None

    inputs = (*block.inputs, *chosen.values())
    return rewrite(replace(block, inputs=inputs), rule) if chosen else block


def _keep_layout(step: Step, before: Rewriter) -> Tensor | None:
    op, output = step.op, step.outputs[0]
    if type(op) is Copy:  # a new layout is its whole purpose, and a fresh array needs none
        return step.inputs[0] if is_fresh(step.inputs[0], before) else None
    flips = [before.made_by(x, Transpose) for x in step.inputs if x.size >= output.size]
    if not (flip := next(filter(None, flips), None)):
        return None
    order = order_of(flip)

    def flipped_back(x: Tensor) -> Tensor:
        padded = reshaped(x, before, (1,) * (len(order) - x.ndim) + x.shape) if x.shape else x
        return transposed(padded, before, inverse(order)) if x.shape else x

    if isinstance(op, Transpose):
        return transposed(flip.output, before, order_of(step))
    if isinstance(op, (Sum, Mean)):
        axes = tuple(sorted(order[axis] for axis in op.axes(flip.output)))
        total = type(op)(axes, keepdims=True)(flip.inputs[0])
        return reshaped(transposed(total, before, order), before, output.shape)
    if op.elementwise and len(order) == output.ndim:
        if all(each and order_of(each) == order for each in flips):
            return transposed(op(*map(flipped_back, step.inputs)), before, order)
    return None


@block_pass(
    "keep layouts", "Working on a transposed array in the order of its memory is much faster."
)
def keep_layouts(block: Block) -> Block:
    return rewrite(block, _keep_layout) if block.has((Transpose, Copy)) else block


def stand_in(x: Tensor) -> Array:
    """An array with the strides of a fresh x, over memory that is never touched."""
    strides = np.cumprod((x.dtype.itemsize, *x.shape[:0:-1]))[::-1][: x.ndim]
    return np.lib.stride_tricks.as_strided(np.empty(1, x.dtype), x.shape, strides)


@block_pass(
    "make copies explicit",
    "A reshape of a transposed or sliced array has to move the numbers first.",
)
def make_copies_explicit(block: Block) -> Block:
    """Views are made once, so each must truly be a view. Results need memory of their own."""
    if not block.updates and not block.has((Reshape, Pack)):
        return block
    strided: dict[Tensor, Array] = {}
    placed: set[Tensor] = set()

    def placeable(x: Tensor) -> Tensor:
        """x, or a copy of it if it cannot be written straight to a place of our choosing."""
        source = x = rewriter.current(x)
        while view := rewriter.made_by(source, SHOWS_WHOLE):
            source = view.inputs[0]
        is_free = is_fresh(source, rewriter) and not rewriter.made_by(source, Pack)
        if not is_free or source in placed or source.dtype != x.dtype:
            return Copy()(x)
        placed.add(source)
        return x

    def rule(step: Step, before: Rewriter) -> Tensor | None:
        if isinstance(step.op, Pack):
            parts = [placeable(part) for part in step.inputs]
            return step.op(*parts) if any(part.op for part in parts) else None
        if not step.op.is_view:
            return None
        x = strided[step.inputs[0]] if step.inputs[0] in strided else stand_in(step.inputs[0])
        if not isinstance(step.op, Reshape):
            strided[step.output] = step.op.view(x, *step.inputs[1:])
            return None
        try:
            strided[step.output] = x.reshape(step.output.shape, copy=False)
        except ValueError:
            return Copy()(step.inputs[0]).reshape(step.output.shape)
        return None

    rewriter = Rewriter(block, rule)
    return rewriter.run(lambda: {old: placeable(new) for old, new in block.updates.items()})


def repacked_weights(block: Block) -> dict[Tensor, Variable]:
    """Repacked copies of sparse weights that the block does not change, each with its positions."""
    changing = {v for x in block.updates if isinstance(x, Stored) for v in x.variables}
    repacked, roots = dict[Tensor, Variable](), set(block.roots)
    for step in block.steps if block.has((Densify, ColumnOrder)) else ():
        op = step.op
        if isinstance(op, (Densify, ColumnOrder)) and not step.guard and step.output not in roots:
            (x,) = step.inputs
            if x.array is not None or (isinstance(x, Stored) and x.variables[0] not in changing):
                repacked[step.output] = op.pattern.variable
    return repacked


def placement(block: Block, kept: dict[Tensor, Variable]) -> Placement:
    """The gradients are written straight into their places in a pack, so packing costs nothing."""
    whole: dict[Tensor, Tensor] = {}
    parts: dict[Tensor, tuple[Tensor, int]] = {}
    for step in block.all_steps():
        if isinstance(step.op, SHOWS_WHOLE):
            whole[step.output] = whole.get(step.inputs[0], step.inputs[0])
        elif isinstance(step.op, Pack):
            offset = 0
            for x in step.inputs:
                parts[whole.get(x, x)] = step.output, offset
                offset += nbytes(x)
    return Placement(whole, parts, kept)
