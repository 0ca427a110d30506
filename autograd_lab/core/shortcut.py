"""A short way through `apply` for the commonest eager call, which decides scalar code's speed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.core.context import QUIET, context, user_site
from autograd_lab.core.leaves import Literal, Variable
from autograd_lab.core.tensor import Tensor

if TYPE_CHECKING:
    from autograd_lab.core.op import Op


def apply_to_alike(op: Op, operands: Sequence[Any]) -> Tensor | None:
    """An elementwise op on float matrices or vectors of one shape and dtype, and on scalars.

    Nothing needs casting, checking or routing then. For any other call, this returns None.
    """
    like, last = operands[0], operands[-1]
    if not isinstance(like, Tensor) or (
        isinstance(last, Tensor) and not (like.guard or like.shape)
    ):
        like = last  # the first is a number or a scalar
    if not isinstance(like, Tensor) or like.dtype.kind != "f" or like.guard:
        return None
    if context.branches or context.lazy or len(like.shape) > 2:
        return None
    shape, dtype, inputs, arrays = like.shape, like.dtype, [], []
    for x in operands:
        if type(x) is float or type(x) is int:
            x = Literal(np.array(x, dtype))
        elif x is not like and (not isinstance(x, Tensor) or x.guard or x.dtype is not dtype):
            return None
        if (array := x.array) is None or (x.shape != shape and x.shape):
            return None
        inputs.append(x)
        arrays.append(array)
    out = np.empty(shape, dtype)
    QUIET.copy().run(op.kernel, *arrays, out=out)
    site = context.site
    if not context.recording:  # only the user's own snapshots need to be variables
        return (Tensor if site and site.phase == "backward" else Variable)(shape, dtype, out)
    node = Tensor(shape, dtype, out)
    node.op, node.inputs, node.seen = op, tuple(inputs), arrays
    node.site = site or user_site(skip=4)
    node._requires_grad = inputs[0]._requires_grad or inputs[-1]._requires_grad
    return node
