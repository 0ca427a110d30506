"""Passes that do work once: at compile time, or once per run."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from autograd_lab.compiler.pipeline import block_pass, rule_pass
from autograd_lab.core.context import QUIET
from autograd_lab.core.leaves import Literal
from autograd_lab.core.primitives import ZerosLike
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.ir.interpreter import run_step
from autograd_lab.ir.rewriting import Rewriter, rewrite
from autograd_lab.ops.shapes import BroadcastTo

SMALL = 4096  # elements. Folding makes no constant larger than this, or than its inputs.


def folded(step: Step) -> Tensor | None:
    """The step's result as a literal, if it is computed from literals alone."""
    for x in step.inputs:
        if type(x) is not Literal:
            return None
    op = step.op
    if not op.pure or op.routes or isinstance(op, BroadcastTo) or len(step.outputs) > 1:
        return None
    if step.output.size > max([SMALL, *(x.size for x in step.inputs)]):
        return None
    (array,) = QUIET.copy().run(run_step, step, [x.array for x in step.inputs])
    return Literal(np.asarray(array, order="C"))


@rule_pass("fold constants", "They depend only on literals, so they are computed now.")
def fold_constants(step: Step, before: Rewriter) -> Tensor | None:
    if isinstance(step.op, ZerosLike):
        number = Literal(np.array(step.op.fill, step.output.dtype))
        return number.broadcast_to(step.output.shape) if step.output.shape else number
    return folded(step)


def _hashable(setting: Any) -> Hashable:
    if isinstance(setting, (tuple, list)):
        return tuple(map(_hashable, setting))
    if isinstance(setting, slice):
        return slice, setting.start, setting.stop, setting.step
    if isinstance(setting, (bool, int, float, str)):
        return repr(setting)  # tells 0.0 from -0.0, and 1 from True
    return id(setting)


@block_pass("merge common subexpressions", "The same op on the same inputs is computed once.")
def merge_common_subexpressions(block: Block) -> Block:
    seen: dict[Hashable, Step] = {}

    def rule(step: Step, before: Rewriter) -> tuple[Tensor, ...] | None:
        key: list[Hashable] = [type(step.op)]
        if settings := vars(step.op):
            key.append(_hashable(list(settings.items())))
        for x in step.inputs:
            is_small = type(x) is Literal and x.size <= SMALL
            key.append((x.shape, x.dtype, x.value.tobytes()) if is_small else id(x))
        first = seen.setdefault(tuple(key), step)
        return first.outputs if first is not step and step.op.pure else None

    return rewrite(block, rule)
