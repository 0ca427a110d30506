"""Keeps the other passes off a student's own ops, which may differ in any way from their bases."""

from __future__ import annotations

from typing import Any

from autograd_lab.compiler.pipeline import block_pass
from autograd_lab.core.arrays import Array, DType
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Gradients, Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, BlockOp, Step
from autograd_lab.ir.rewriting import Rewriter, rewrite
from autograd_lab.ops.custom import CustomGradient, CustomOp


class Sealed(Op, built_in=True, listed=False):
    """One use of an op that is not built in. It computes as eager code does, into fresh memory."""

    def __init__(self, step: Step) -> None:
        self.op = op = step.op
        self._shape, self._dtype = step.output.shape, step.output.dtype
        self._inputs = [Tensor(x.shape, x.dtype) for x in step.inputs]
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


def own_ops(block: Block) -> list[Op]:
    """The ops that are not built in."""
    steps = block.all_steps() if block.has((Sealed, BlockOp)) else ()
    return [step.op.op for step in steps if isinstance(step.op, Sealed)]


def runs_users_code(block: Block) -> bool:
    return any(isinstance(s.op, (Sealed, CustomOp, CustomGradient)) for s in block.all_steps())


def _seal(step: Step, before: Rewriter) -> Step | None:
    return None if type(step.op).is_built_in else step._replace(op=Sealed(step))


@block_pass(
    "seal your own ops",
    "The passes know only the built-in ops, so yours run just as they are written.",
    only=object,
)
def seal_outside_ops(block: Block) -> Block:
    return block if all(kind.is_built_in for kind in block.op_types) else rewrite(block, _seal)
