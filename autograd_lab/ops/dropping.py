"""Dropout, written in one of `al.random`'s draws and the mode."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from autograd_lab.core.op import public
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.draws import UnitUniform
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
        training = self.mode()
        if x.array is not None and training.array is not None and not training:
            return x  # with no draw, so that evaluation leaves the random stream alone
        kept = UnitUniform()(x) >= self.p
        dropped = mask(x, kept) * (1 / (1 - self.p) if self.p < 1 else 0)
        return dropped if self._flag.pinned and self._flag.training else where(training, dropped, x)


@public(Dropout)
def dropout(x: Any, p: float = 0.5, training: bool | None = None) -> Tensor:
    """In training, zero each element with probability p and scale the rest by 1/(1 - p).

    With training=None it follows the module that calls it. Outside any module it follows a
    program's call, and trains when run eagerly.

    >>> sorted(set(al.dropout(np.ones(100), 0.5).tolist()))
    [0.0, 2.0]
    """
    return Dropout(p, training)(x)
