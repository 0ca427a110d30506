"""A short way through `apply` for the commonest eager calls, which decide eager code's speed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.core.context import QUIET, context, user_site
from autograd_lab.core.leaves import Literal, Variable
from autograd_lab.core.tensor import Tensor

if TYPE_CHECKING:
    from autograd_lab.core.op import Op


def apply_ufunc(op: Op, operands: Sequence[Any]) -> Tensor | None:
    """An op whose kernel is a ufunc, on numbers and on tensors with values of one float dtype.

    Nothing needs casting or routing then, and NumPy finds the shape. Other calls give None.
    """
    a, b = operands[0], operands[-1]  # the same, if there is only one
    like = a if isinstance(a, Tensor) else b
    if not isinstance(like, Tensor) or (dtype := like.dtype).kind != "f":
        return None
    if type(b) is float or type(b) is int:
        b = Literal(np.array(b, dtype))
    elif type(a) is float or type(a) is int:
        a = Literal(np.array(a, dtype))
    elif not (isinstance(b, Tensor) and like is a and b.dtype is dtype):
        return None
    inputs, arrays = ((a, b), (a.array, b.array)) if len(operands) > 1 else ((a,), (a.array,))
    if arrays[0] is None or arrays[-1] is None or a.guard or b.guard:
        return None
    if context.lazy or context.branches or len(operands) != op.kernel.nin:  # type: ignore[attr-defined]
        return None
    try:
        out = np.asarray(QUIET.copy().run(op.kernel, *arrays))
    except ValueError:  # the long way says why the shapes do not fit
        return None
    shape = out.shape
    if shape != a.shape and shape != b.shape and op.elementwise:
        op.infer_shape(a, b)  # both were stretched, which may call for a warning
    if not context.recording:
        return Variable(shape, out.dtype, out)
    node = Tensor(shape, out.dtype, out)
    node.op, node.inputs, node.seen = op, inputs, arrays
    node.site = context.site or user_site(skip=4)
    node._requires_grad = (a._requires_grad or b._requires_grad) and op.passes_gradient
    return node
