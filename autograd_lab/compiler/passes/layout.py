"""Passes about how arrays lie in memory."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from autograd_lab.compiler.computation import Computation, Stored, Uses, rewrite
from autograd_lab.compiler.fast_ops import Pack
from autograd_lab.compiler.memory import whole_source
from autograd_lab.compiler.passes.algebra import order_of, reshaped, transposed
from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.creation import Copy
from autograd_lab.ops.reductions import Mean, Sum
from autograd_lab.ops.shapes import Reshape, Transpose, inverse


def keep_layouts(computation: Computation) -> Computation:
    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        op = node.op
        if type(op) is Copy:  # a new layout is its whole purpose, and a fresh array needs none
            (x,) = node.inputs
            return x if x.op and not x.op.is_view else None
        turned = [x for x in node.inputs if isinstance(x.op, Transpose) and x.size >= node.size]
        if op is None or not turned:
            return None
        order = order_of(turned[0])
        if isinstance(op, Transpose):
            return transposed(turned[0], order_of(node))
        if isinstance(op, (Sum, Mean)):
            axes = tuple(sorted(order[axis] for axis in op.axes(turned[0])))
            total = type(op)(axes, keepdims=True)(turned[0].inputs[0])
            return reshaped(transposed(total, order), node.shape)
        if op.elementwise and len(order) == node.ndim:
            full = [x for x in node.inputs if x.size == node.size]
            if all(isinstance(x.op, Transpose) and order_of(x) == order for x in full):
                return transposed(op(*(_turned_back(x, order) for x in node.inputs)), order)
        return None

    reason = "Working on a transposed array in the order of its memory is much faster."
    return rewrite(computation, rule, "keep layouts", reason)


def _turned_back(x: Tensor, order: tuple[int, ...]) -> Tensor:
    if not x.shape:
        return x
    return transposed(reshaped(x, (1,) * (len(order) - x.ndim) + x.shape), inverse(order))


def make_copies_explicit(computation: Computation) -> Computation:
    """Views are made once, so each must truly be a view. Results need memory of their own."""
    strided: dict[Tensor, Array] = {}
    placed: set[Tensor] = set()

    def stand_in(x: Tensor) -> Array:
        """An array with the strides that x will have, over memory that is never touched."""
        if x not in strided:
            strides = np.cumprod((x.dtype.itemsize, *x.shape[:0:-1]))[::-1][: x.ndim]
            if isinstance(x, Stored) and x.turned and x.ndim == 2:
                strides = np.cumprod((x.dtype.itemsize, x.shape[0]))
            strided[x] = np.lib.stride_tricks.as_strided(np.empty(1, x.dtype), x.shape, strides)
        return strided[x]

    def placeable(x: Tensor) -> Tensor:
        """x, or a copy of it if it cannot be written straight to a place of our choosing."""
        source = whole_source(x)
        is_fresh = source.op and not source.op.is_view and not isinstance(source.op, Pack)
        if not is_fresh or source in placed:
            x = source = Copy()(x)
        placed.add(source)
        return x

    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        if isinstance(node.op, Pack):
            parts = [placeable(part) for part in node.inputs]
            unchanged = all(new is old for new, old in zip(parts, node.inputs))
            return None if unchanged else Pack()(*parts).named("gradients")
        if node.op is None or not node.op.is_view:
            return None
        x = stand_in(node.inputs[0])
        if not isinstance(node.op, Reshape):
            strided[node] = node.op.view(x, *node.inputs[1:])
            return None
        try:
            strided[node] = x.reshape(node.shape, copy=False)
        except ValueError:
            return Copy()(node.inputs[0]).reshape(node.shape)
        return None

    reason = "A reshape of a transposed or sliced array has to move the numbers first."
    result = rewrite(computation, rule, "make copies explicit", reason)
    with Setting(site=Site(phase="update")):
        updates = {target: placeable(new) for target, new in result.updates.items()}
    return replace(result, updates=updates)
