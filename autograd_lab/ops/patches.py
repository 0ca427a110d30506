"""The gradient of many slices of one tensor, at a cost that grows only with the slices' sizes.

Each slice's gradient is zero outside the slice. Adding a thousand of those as full arrays would
take a thousand passes over the whole tensor, so they are collected, and laid out once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array, DType
from autograd_lab.core.context import QUIET, context
from autograd_lab.core.dims import Shape
from autograd_lab.core.leaves import Variable
from autograd_lab.core.tensor import Tensor

Patch = Callable[[Array], object]  # adds one term to the array that it is given
Chain = tuple[Patch, "Chain"] | None  # the latest patch, and those before it


class Patches(Variable):
    """A sum of gradients with no history, whose array is made when it is first read."""

    def __init__(self, shape: Shape, dtype: DType, chain: Chain) -> None:
        super().__init__(shape, dtype, None)
        self.chain = chain

    @property
    def array(self) -> Array | None:  # type: ignore[override]
        if self._array is None:
            total, chain = np.zeros(self.shape, self.dtype), self.chain
            while chain is not None:
                patch, chain = chain
                QUIET.copy().run(patch, total)
            self._array, self.chain = total, None
        return super().array

    def __add__(self, other: Any) -> Any:
        chain = self.chain  # now, since `other` may be `self`, and reading it lays the chain out
        is_alike = isinstance(other, Variable) and other.dtype == self.dtype
        if context.recording or chain is None or not is_alike or other.shape != self.shape:
            return Tensor.__add__(self, other)
        if isinstance(other, Patches) and other.chain and other.chain[1] is None:
            return Patches(self.shape, self.dtype, (other.chain[0], chain))
        whole = other.value
        return Patches(self.shape, self.dtype, (lambda out: np.add(out, whole, out), chain))

    __radd__ = __add__
