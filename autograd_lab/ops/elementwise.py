"""Base classes for ops that treat every element alike."""

from __future__ import annotations

import warnings

from autograd_lab.core.context import context, user_site
from autograd_lab.core.dims import Shape, broadcast
from autograd_lab.core.op import Op
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor


class Unary(Op, built_in=True):
    elementwise = in_place = True
    samples = [Sample((2, 3)), Sample(()), Sample((0, 3))]

    def infer_shape(self, x: Tensor) -> Shape:
        return x.shape


class Binary(Op, built_in=True):
    operands = ("a", "b")
    elementwise = in_place = True
    samples = [
        Sample((2, 3), (2, 3)),
        Sample((2, 3), (3,)),
        Sample((4, 1), (1, 3)),
        Sample((), (2,)),
        Sample((0, 3), (3,)),
    ]

    def infer_shape(self, a: Tensor, b: Tensor) -> Shape:
        if a.shape == b.shape or not b.shape:
            return a.shape
        if not a.shape:
            return b.shape
        column, row = (a.shape, b.shape) if len(a.shape) == 2 else (b.shape, a.shape)
        if column == (*row, 1) and len(row) == 1 and row != (1,) and context.site is None:
            _warn_of_outer_result(self.name, a.shape, b.shape)
        return broadcast(a.shape, b.shape)


def _warn_of_outer_result(op: str, a: Shape, b: Shape) -> None:
    file, number, _ = user_site().line or ("<unknown>", 0, "")
    warnings.warn_explicit(
        f"{op} of shapes {a} and {b} pairs every row with every other, giving {broadcast(a, b)}. "
        "If one is a prediction and the other its target, reshape one to match. "
        "If you mean it, write the vector as v[None, :].",
        UserWarning,
        file,
        number,
    )
