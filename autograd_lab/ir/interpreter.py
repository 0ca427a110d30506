"""The one interpreter. Traces, profiles, constant folding and eager loops all run on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.several import MultiOp
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step

Run = Callable[[Step, list[Any]], Sequence[Array]]


def run_step(step: Step, arrays: list[Any]) -> Sequence[Array]:
    """The step's outputs, in fresh memory."""
    op = step.op
    if isinstance(op, MultiOp):
        several = tuple([np.empty(x.shape, x.dtype) for x in step.outputs])
        op.kernel(*arrays, out=several)
        return several
    if not type(op).is_built_in:
        return (np.asarray(op.evaluate(step.inputs, arrays)),)
    if op.is_view:
        return (op.view(*arrays),)
    out = np.empty(step.outputs[0].shape, step.outputs[0].dtype)
    op.kernel(*arrays, out=out)
    return (out,)


def interpret(
    block: Block, inputs: Mapping[Tensor, Array], run: Run = run_step
) -> dict[Tensor, Any]:
    """Every value's array, or None for a value on a branch that was not taken."""
    arrays: dict[Tensor, Any] = {x: inputs.get(x, x.array) for x in block.sources}
    try:
        for step in block.steps:
            guard = step.outputs[0].guard
            if guard and any(arrays[p] is None or bool(arrays[p]) != side for p, side in guard):
                arrays.update(dict.fromkeys(step.outputs))
            else:
                arrays.update(zip(step.outputs, run(step, [arrays[x] for x in step.inputs])))
    except Exception as error:
        vars(error)["step_number"] = step.number
        raise
    return arrays


def call(block: Block, *inputs: Array) -> list[Array]:
    """The block as a function of arrays."""
    arrays = interpret(block, dict(zip(block.inputs, inputs)))
    return [arrays[x] for x in block.outputs]
