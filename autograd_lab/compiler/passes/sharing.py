"""Passes that do work once: at compile time, or once per run."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from autograd_lab.compiler.computation import Computation, Uses, rewrite
from autograd_lab.core.guards import Merge, Switch
from autograd_lab.core.leaves import Literal
from autograd_lab.core.primitives import ZerosLike
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.shapes import BroadcastTo

SMALL = 4096  # elements. Folding makes no constant larger than this, or than its inputs.


@np.errstate(all="ignore")
def folded(node: Tensor) -> Tensor:
    """The node as a literal, if it is computed from literals alone."""
    op = node.op
    if op is None or not op.pure or isinstance(op, (Switch, Merge, BroadcastTo)):
        return node
    if not all(isinstance(operand, Literal) for operand in node.inputs):
        return node
    if node.size > max([SMALL, *(operand.size for operand in node.inputs)]):
        return node
    return Literal(np.asarray(op.evaluate(node.inputs, [x.array for x in node.inputs]), order="C"))


def fold_constants(computation: Computation) -> Computation:
    def rule(node: Tensor, uses: Uses) -> Tensor:
        if isinstance(node.op, ZerosLike):
            number = Literal(np.array(node.op.fill, node.dtype))
            return number.broadcast_to(node.shape) if node.shape else number
        return folded(node)

    reason = "They depend only on literals, so they are computed now."
    return rewrite(computation, rule, "fold constants", reason)


def _hashable(setting: Any) -> Hashable:
    if isinstance(setting, (tuple, list)):
        return tuple(map(_hashable, setting))
    if isinstance(setting, slice):
        return slice, setting.start, setting.stop, setting.step
    if isinstance(setting, (bool, int, float, str)):
        return repr(setting)  # tells 0.0 from -0.0, and 1 from True
    return id(setting)


def merge_common_subexpressions(computation: Computation) -> Computation:
    seen: dict[Hashable, Tensor] = {}

    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        if isinstance(node, Literal) and node.size <= SMALL:
            return seen.setdefault((node.shape, node.dtype, node.value.tobytes()), node)
        if node.op is None or not node.op.pure:
            return None
        settings = _hashable(list(vars(node.op).items()))
        return seen.setdefault((type(node.op), settings, *map(id, node.inputs)), node)

    reason = "The same op on the same inputs is computed once."
    return rewrite(computation, rule, "merge common subexpressions", reason)
