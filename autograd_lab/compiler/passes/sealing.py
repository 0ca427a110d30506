"""Keeps the other passes off a student's own ops, which may differ in any way from their bases."""

from __future__ import annotations

from typing import Any

from autograd_lab.compiler.computation import Computation, Uses, rewrite, with_inputs
from autograd_lab.core.arrays import Array, DType
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Gradients, Op
from autograd_lab.core.tensor import Tensor


class Sealed(Op, built_in=True, listed=False):
    """One use of an op that is not built in. It computes as eager code does, into fresh memory."""

    def __init__(self, op: Op, node: Tensor) -> None:
        self.op, self._shape, self._dtype = op, node.shape, node.dtype
        self._inputs = [Tensor(x.shape, x.dtype) for x in node.inputs]
        self.name, self.pure, self.least_kind = op.name, op.pure, None
        self.differentiable, self.blocks_gradient = op.differentiable, op.blocks_gradient
        self.is_built_in = False

    def infer_shape(self, *inputs: Tensor) -> Shape:
        return self._shape

    def infer_dtype(self, *inputs: Tensor) -> DType:
        return self._dtype

    def kernel(self, *arrays: Array, out: Array) -> None:
        out[...] = self.op.evaluate(self._inputs, arrays)

    def backward(self, *grad_output_and_inputs: Tensor) -> Gradients:
        return self.op.backward(*grad_output_and_inputs)

    def flops(self, output: Tensor, *inputs: Any) -> int:
        return self.op.flops(output, *inputs)


def unsealed(op: Op) -> Op:
    return op.op if isinstance(op, Sealed) else op


def seal_outside_ops(computation: Computation) -> Computation:
    def is_open(node: Tensor) -> bool:
        return node.op is not None and not type(node.op).is_built_in

    if not any(map(is_open, computation.order)):
        return computation

    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        if not (node.op and is_open(node)):
            return None
        sealed = with_inputs(node, node.inputs)
        sealed.op = Sealed(node.op, node)
        return sealed

    reason = "The passes know only the built-in ops, so yours run just as they are written."
    return rewrite(computation, rule, "seal your own ops", reason)
