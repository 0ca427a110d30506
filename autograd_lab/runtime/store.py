"""Holds the variables that a program changes, so that a step happens whole or not at all.

There are two copies. A step reads one and writes the other, and only then do they swap roles.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from autograd_lab.backends.numpy.layouts import Transposed
from autograd_lab.compiler.computation import Stored
from autograd_lab.core.arrays import Array, DType, aligned_bytes
from autograd_lab.core.leaves import Variable, changes

# Programs share variables and reuse their buffers, so one runs at a time.
LOCK = threading.RLock()


class Store:
    """The `transposed` variables lie in its memory column by column."""

    def __init__(
        self, targets: Collection[Stored], counters: Sequence[Variable], transposed: set[Variable]
    ) -> None:
        self.variables = [variable for target in targets for variable in target.variables]
        self.transposed = transposed
        self.counters = list(counters)
        self.commits = 0  # its parity says which copy is current
        self.offsets: dict[Variable, int] = {}
        lengths: dict[DType, int] = defaultdict(int)
        for variable in self.variables:
            self.offsets[variable] = lengths[variable.dtype]
            lengths[variable.dtype] += variable.size
        self.copies = [
            {dtype: aligned_bytes(n * dtype.itemsize).view(dtype) for dtype, n in lengths.items()}
            for _ in range(2)
        ]
        self.views = {v: [self._view(copy, v) for copy in range(2)] for v in self.variables}
        self.counted_from: dict[Variable, int] = {}  # a counter is this plus the commits
        self.read_at: dict[Variable, int] = {}

    def _span(self, copy: int, first: Variable, size: int) -> Array:
        return self.copies[copy][first.dtype][self.offsets[first] :][:size]

    def _view(self, copy: int, variable: Variable) -> Array:
        order: Any = "F" if variable in self.transposed else "C"
        return self._span(copy, variable, variable.size).reshape(variable.shape, order=order)

    def memory(self, copy: int, stored: Stored) -> Array:
        """The memory of one variable, or of several as a flat array."""
        first = stored.variables[0]
        if isinstance(stored, Transposed):
            return self.views[first][copy].T
        is_joined = len(stored.variables) > 1
        return self._span(copy, first, stored.size) if is_joined else self.views[first][copy]

    def adopt(self) -> None:
        """Take in every variable that was set by hand, or trained elsewhere, since last time."""
        for variable in (*self.variables, *self.counters):
            if variable.keeper is self:
                continue
            array = variable.value
            if variable in self.offsets:
                self.views[variable][self.commits % 2][...] = array
            else:
                self.counted_from[variable] = int(array) - self.commits
            variable.replace(array)
            variable.keeper, self.read_at[variable] = self, self.commits

    def read(self, variable: Variable) -> Array:
        """The variable's numbers, copied, since this memory will be written again."""
        with LOCK:
            if variable.keeper is self and self.read_at[variable] != self.commits:
                if variable in self.offsets:
                    variable._array = self.views[variable][self.commits % 2].copy()
                else:
                    variable._array = np.array(self.counted_from[variable] + self.commits)
                self.read_at[variable] = self.commits
            assert variable._array is not None
            return variable._array

    def release(self, variable: Variable, array: Array) -> None:
        with LOCK:  # not in the middle of another thread's step
            variable._array, variable.keeper = array, None
            changes.note()


def uncopied(variable: Variable) -> Array | None:
    """A variable's numbers, not copied. They hold only until the next change of any variable."""
    keeper = variable.keeper
    if isinstance(keeper, Store) and variable in keeper.views and variable not in keeper.transposed:
        return keeper.views[variable][keeper.commits % 2]
    return variable.array
