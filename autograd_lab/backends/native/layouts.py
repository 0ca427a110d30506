"""Where each value's elements lie in memory, and the copies that BLAS and loops need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autograd_lab.backends.native.primitives import Joined, is_product
from autograd_lab.backends.numpy import layouts
from autograd_lab.compiler.memory import Placement
from autograd_lab.compiler.pipeline import block_pass
from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Setting
from autograd_lab.core.leaves import Variable
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.ir.building import Builder, without_computing
from autograd_lab.ir.rewriting import Rewriter, rewrite
from autograd_lab.ops.creation import Copy
from autograd_lab.transforms.loop import Scan


class StandIns(dict[Tensor, Array]):
    """For each value, an array with its strides, over memory that is never touched."""

    def __init__(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.op.is_view:
                self[step.output] = step.op.view(*map(self.__getitem__, step.inputs))

    def __missing__(self, x: Tensor) -> Array:
        return self.setdefault(x, layouts.stand_in(x))


def strides_of(array: Array) -> tuple[int, ...]:
    """In elements, and 0 along an axis of size 1."""
    return tuple(step // array.itemsize * (n > 1) for n, step in zip(array.shape, array.strides))


def blas_form(matrices: Array) -> tuple[bool, int] | None:
    """Whether BLAS must read them transposed, and the stride between their lines, if it can."""
    (rows, columns), (down, across) = matrices.shape[-2:], strides_of(matrices)[-2:]
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return False, max(down, columns)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return True, max(across, rows)
    return None


@block_pass(
    "copy for BLAS and for scans",
    "BLAS needs the elements of a row or of a column side by side, and a scan needs whole rows.",
)
def copy_for_calls(block: Block) -> Block:
    arrays = StandIns(block.steps)

    def rule(step: Step, before: Rewriter) -> Tensor | Sequence[Tensor] | None:
        op = step.op
        if isinstance(op, Scan) and (body := _with_own_outputs(op.body)) is not op.body:
            op = op.with_body(body)
        if isinstance(op, Scan) or op.name == "sparse_matmul":
            fits = [arrays[x].flags.c_contiguous for x in step.inputs]
        else:
            fits = [not is_product(step) or bool(blas_form(arrays[x])) for x in step.inputs]
        if all(fits) and op is step.op:
            return None
        return op(*(x if is_fit else Copy()(x) for x, is_fit in zip(step.inputs, fits)))

    return rewrite(block, rule)


def _with_own_outputs(body: Block) -> Block:
    """Each output is written straight to its row of a stack, so each needs a step of its own."""
    builder, outputs = Builder(), list[Tensor]()
    with without_computing():
        for x in body.outputs:
            made = body.definitions.get(x)
            if made is None or made.op.is_view or x in set(outputs):
                with Setting(site=(made or body.steps[-1]).site):
                    (x,) = builder.add([Copy()(x)])
            outputs.append(x)
    if not builder.steps:
        return body
    return replace(body, steps=[*body.steps, *builder.steps], outputs=tuple(outputs))


def placement(block: Block, kept: dict[Tensor, Variable]) -> Placement:
    """As for NumPy, and each write to a part of an array lies in that array."""
    whole, parts, _ = layouts.placement(block, kept)
    parts = dict(parts)
    for step in block.all_steps():
        if isinstance(step.op, Joined):
            parts |= dict.fromkeys(step.inputs, parts.get(step.output, (step.output, 0)))
    return Placement(whole, parts, kept)
