"""Algebraic clean-up. Gradient rules are written one op at a time, and leave slack between ops."""

from __future__ import annotations

import numpy as np

from autograd_lab import ops
from autograd_lab.compiler.computation import Computation, Uses, rewrite
from autograd_lab.compiler.passes.sharing import folded
from autograd_lab.core.dims import broadcast
from autograd_lab.core.leaves import Literal
from autograd_lab.core.primitives import Identity
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.arithmetic import Add, Divide, Multiply, Negative, Power, Subtract
from autograd_lab.ops.creation import Copy
from autograd_lab.ops.linear_algebra import MatMul
from autograd_lab.ops.reductions import Sum
from autograd_lab.ops.shapes import BroadcastTo, Reshape, Transpose


def number(tensor: Tensor) -> float | None:
    """The value of a scalar literal."""
    return tensor.item() if isinstance(tensor, Literal) and not tensor.shape else None


def order_of(node: Tensor) -> tuple[int, ...]:
    assert isinstance(node.op, Transpose)
    return node.op.order(node.inputs[0])


def transposed(x: Tensor, order: tuple[int, ...]) -> Tensor:
    """x.transpose(order), without stacking one transpose on another."""
    if isinstance(x.op, Transpose):
        x, order = x.inputs[0], tuple(order_of(x)[axis] for axis in order)
    return x if order == tuple(range(x.ndim)) else x.transpose(order)


def reshaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """x.reshape(shape), without stacking one reshape on another."""
    if x.shape != shape and isinstance(x.op, Reshape):
        x = x.inputs[0]
    return x if x.shape == shape else folded(x.reshape(shape))


def _views(node: Tensor, uses: Uses) -> Tensor | None:
    match node.op, node.inputs:
        case Identity(), (x,):
            return x
        case Copy(), (x,) if x.dtype == node.dtype and x.op and not x.op.is_view:
            return x
        case BroadcastTo() | Sum(), (x,) if x.size == node.size and x.dtype == node.dtype:
            return reshaped(x, node.shape)
        case Reshape(), (x,) if x.shape == node.shape or isinstance(x.op, Reshape):
            return reshaped(x, node.shape)
        case Transpose(), (x,) if isinstance(x.op, Transpose) or x.ndim < 2:
            return transposed(x, order_of(node))
        case Transpose(), (Tensor(op=MatMul(), inputs=(a, b)) as product,):
            if order_of(node) == (1, 0) and a.ndim == b.ndim == 2 and uses[product] == 1:
                return transposed(b, (1, 0)) @ transposed(a, (1, 0))  # (AB)ᵀ = BᵀAᵀ
    return None


def _broadcasts(node: Tensor, uses: Uses) -> Tensor | None:
    """An elementwise op broadcasts by itself, and is cheaper on the smaller arrays."""
    if node.op and node.op.elementwise and any(isinstance(x.op, BroadcastTo) for x in node.inputs):
        inputs = [x.inputs[0] if isinstance(x.op, BroadcastTo) else x for x in node.inputs]
        result = _repeatedly(folded(node.op(*inputs)), uses)
        is_whole = broadcast(*(x.shape for x in inputs)) == node.shape
        return result if is_whole else result.broadcast_to(node.shape)
    return None


def _arithmetic(node: Tensor, uses: Uses) -> Tensor | None:
    match node.op, node.inputs:
        case Multiply(), (a, b) if number(a) is not None and number(b) is None:
            return b * a  # numbers go on the right, so that the cases below need no mirror image
        case Multiply() | Divide() | Power(), (a, b) if number(b) == 1:
            return a
        case Add() | Subtract(), (a, b) if number(b) == 0:
            return a
        case Multiply(), (a, b) if a is b and node.dtype.kind == "f":
            return ops.square(a)
        case Power(), (a, b) if number(b) in (2, 3, 4):
            square = ops.square(a)
            return {2: square, 3: square * a, 4: ops.square(square)}[int(b)]
        case Multiply(), (Tensor(op=Multiply(), inputs=(x, first)) as inner, second):
            if number(first) is not None and number(second) is not None and uses[inner] <= 1:
                factor = folded(first * second)
                if (
                    node.dtype.kind == "f"
                    and np.finfo(node.dtype).tiny < abs(float(factor)) < np.inf
                ):
                    return x * factor
        case Negative(), (Tensor(op=Negative(), inputs=(x,)),):
            return x
        case Add(), (a, Tensor(op=Negative(), inputs=(b,))) | (
            Tensor(op=Negative(), inputs=(b,)),
            a,
        ):
            return a - b
        case Subtract(), (a, Tensor(op=Negative(), inputs=(b,))):
            return a + b
    return None


def _repeatedly(node: Tensor, uses: Uses) -> Tensor:
    for rule in (_views, _broadcasts, _arithmetic):
        if (better := rule(node, uses)) is not None:
            return _repeatedly(better, uses) if better.serial > node.serial else better
    return node


def simplify(computation: Computation) -> Computation:
    reason = "Steps such as x·1, a transpose of a transpose or a needless broadcast do nothing."
    return rewrite(computation, _repeatedly, "simplify", reason)
