"""Dropout, written in one of `al.random`'s draws and the mode."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.context import context
from autograd_lab.core.op import public
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.draws import Keep, UnitUniform
from autograd_lab.ops.modes import FollowsMode
from autograd_lab.ops.selection import mask, where


@dataclass(eq=False, repr=False)
class Dropout(FollowsMode, built_in=True):
    p: float = 0.5
    training: bool | None = None
    name, latex, pure = "dropout", r"\operatorname{dropout}(#1)", False
    samples = [Sample((2, 3), training=True), Sample((2, 3), p=0.2, training=False)]

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise ValueError(f"dropout's p is a probability between 0 and 1, not {self.p}")
        super().__post_init__()

    def expand(self, x: Tensor) -> Tensor:
        is_settled = self._flag.pinned or context.training is not None
        is_eager = x.array is not None and not context.lazy
        if self.p == 0 or ((is_settled or is_eager) and not self._flag.in_effect()):
            return x  # with no draw, so that evaluation leaves the random stream alone
        scale = as_tensor(1 / (1 - self.p) if self.p < 1 else 0, x.dtype)
        if is_settled and not context.transform:
            kept = UnitUniform()(x) >= self.p
        else:  # a derivative that is taken now, or a loop's body, has to serve both modes later
            training = self.mode()
            kept, scale = Keep()(x, training, np.float32(self.p)), where(training, scale, 1)
        return mask(x, kept) * scale


@public(Dropout)
def dropout(x: Any, p: float = 0.5, training: bool | None = None) -> Tensor:
    """In training, zero each element with probability p and scale the rest by 1/(1 - p).

    With training=None it follows the module that calls it. Outside any module it follows a
    program's call, and trains when run eagerly.

    >>> sorted(set(al.dropout(np.ones(100), 0.5).tolist()))
    [0.0, 2.0]
    """
    return Dropout(p, training)(x)
