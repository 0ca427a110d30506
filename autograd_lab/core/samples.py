"""Example calls that an op's definition carries."""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array


class Positive(tuple[int, ...]):
    """A shape to fill with positive numbers."""


class Probabilities(tuple[int, ...]):
    """A shape to fill with rows that sum to 1."""


class PositiveDefinite(tuple[int, ...]):
    """A shape to fill with symmetric matrices that are far from singular."""


class Sample:
    """The operands and settings of one call. A tuple is a shape to fill, a list is literal data."""

    def __init__(self, *operands: Any, **attributes: Any) -> None:
        self.operands, self.attributes = operands, attributes

    def arrays(self, dtype: Any = np.float64, seed: int = 0) -> list[Array | None]:
        random = np.random.default_rng(seed)

        def fill(operand: Any) -> Array | None:
            if not isinstance(operand, tuple):
                data = None if operand is None else np.array(operand)
                return data.astype(dtype) if data is not None and data.dtype.kind == "f" else data
            array = random.uniform(0.2, 1.5, operand)  # clear of the kink at zero
            if isinstance(operand, Probabilities):
                array /= array.sum(axis=-1, keepdims=True)
            elif isinstance(operand, PositiveDefinite):
                array = array @ array.mT + np.eye(operand[-1])
            elif not isinstance(operand, Positive):
                array *= random.choice([-1, 1], operand)
            return np.asarray(array, dtype)

        return [fill(operand) for operand in self.operands]
