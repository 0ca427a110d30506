"""Algebraic clean-up. Gradient rules are written one op at a time, and leave slack between ops."""

from __future__ import annotations

import numpy as np

from autograd_lab.compiler.passes.sharing import folded
from autograd_lab.compiler.pipeline import rule_pass
from autograd_lab.core.context import Setting
from autograd_lab.core.leaves import Literal
from autograd_lab.core.primitives import Identity
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Step
from autograd_lab.ir.rewriting import Rewriter
from autograd_lab.ops.arithmetic import Add, Divide, Multiply, Negative, Power, Subtract, square
from autograd_lab.ops.creation import Copy
from autograd_lab.ops.linear_algebra import MatMul
from autograd_lab.ops.reductions import Sum
from autograd_lab.ops.shapes import BroadcastTo, Reshape, Transpose


def number(x: Tensor) -> float | None:
    """The value of a scalar literal."""
    return x.item() if type(x) is Literal and not x.shape else None


def order_of(transpose: Step) -> tuple[int, ...]:
    assert isinstance(transpose.op, Transpose)
    return transpose.op.order(transpose.inputs[0])


def transposed(x: Tensor, before: Rewriter, order: tuple[int, ...] = (1, 0)) -> Tensor:
    """x.transpose(order), without stacking one transpose on another."""
    if inner := before.made_by(x, Transpose):
        x, order = inner.inputs[0], tuple(order_of(inner)[axis] for axis in order)
    return x if order == tuple(range(x.ndim)) else x.T if order == (1, 0) else x.transpose(order)


def reshaped(x: Tensor, before: Rewriter, shape: tuple[int, ...]) -> Tensor:
    """x.reshape(shape), without stacking one reshape on another."""
    if x.shape != shape and (inner := before.made_by(x, Reshape)):
        x = inner.inputs[0]
    if x.shape == shape:
        return x
    return Literal(x.value.reshape(shape)) if type(x) is Literal else x.reshape(shape)


def is_fresh(x: Tensor, before: Rewriter) -> bool:
    """Whether a step writes x into memory of its own, in the order of its axes."""
    made = before.made_by(x)
    return made is not None and not made.op.is_view


def _views(step: Step, before: Rewriter) -> Tensor | None:
    (x,), output = step.inputs, step.output
    match step.op:
        case Identity():
            return x
        case Copy() if x.dtype == output.dtype and is_fresh(x, before):
            return x
        case BroadcastTo() | Sum() if x.size == output.size and x.dtype == output.dtype:
            return reshaped(x, before, output.shape)
        case Reshape() if x.shape == output.shape or before.made_by(x, Reshape):
            return reshaped(x, before, output.shape)
        case Transpose() if x.ndim < 2 or before.made_by(x, Transpose):
            return transposed(x, before, order_of(step))
        case Transpose() if (product := before.made_by(x, MatMul)) and before.uses(x) == 1:
            a, b = product.inputs
            if order_of(step) == (1, 0) and a.ndim == b.ndim == 2:
                with Setting(site=product.site):  # it is still the gradient of the same product
                    return transposed(b, before) @ transposed(a, before)  # (AB)ᵀ = BᵀAᵀ
    return None


def _broadcasts(step: Step, before: Rewriter) -> Tensor | None:
    """An elementwise op broadcasts by itself, and is cheaper on the smaller arrays."""
    stretched = [before.made_by(x, BroadcastTo) for x in step.inputs]
    if not any(stretched):
        return None
    result = step.op(*(made.inputs[0] if made else x for made, x in zip(stretched, step.inputs)))
    return result if result.shape == step.output.shape else result.broadcast_to(step.output.shape)


def _arithmetic(step: Step, before: Rewriter) -> Tensor | None:
    (a, b), dtype = step.inputs, step.output.dtype
    left, right = number(a), number(b)
    match step.op:
        case Multiply() if left is not None and right is None:
            return b * a  # numbers go on the right, so that the cases below need no mirror image
        case Multiply() | Divide() | Power() if right == 1:
            return a
        case Add() | Subtract() if right == 0:
            return a
        case Add() if left == 0:
            return b
        case Multiply() if a is b and dtype.kind == "f":
            return square(a)
        case Power() if right in (2, 3, 4):
            return square(a) if right == 2 else square(a) * a if right == 3 else square(square(a))
        case Multiply() if right is not None and dtype.kind == "f":
            inner = before.made_by(a, Multiply)
            if inner and (first := number(inner.inputs[1])) is not None and before.uses(a) <= 1:
                if np.finfo(dtype).tiny < abs(first * right) < float(np.finfo(dtype).max):
                    return inner.inputs[0] * (first * right)
        case Add() | Subtract() if negative := before.made_by(b, Negative):
            return a - negative.inputs[0] if isinstance(step.op, Add) else a + negative.inputs[0]
        case Add() if negative := before.made_by(a, Negative):
            return b - negative.inputs[0]
    return None


@rule_pass(
    "simplify",
    "Steps such as x·1, a transpose of a transpose or a needless broadcast do nothing.",
    again=True,
)
def simplify(step: Step, before: Rewriter) -> Tensor | None:
    op, better = step.op, folded(step)
    if better is None and op.elementwise and BroadcastTo in before.block.op_types:
        better = _broadcasts(step, before)
    if better is not None:
        return better
    if isinstance(op, (Add, Subtract, Multiply, Divide, Power)):
        return _arithmetic(step, before)
    if isinstance(op, (Identity, Copy, BroadcastTo, Sum, Reshape, Transpose)):
        return _views(step, before)
    if isinstance(op, Negative) and (inner := before.made_by(step.inputs[0], Negative)):
        return inner.inputs[0]
    return None
