"""Plans where every array lives. A buffer is reused as soon as its last reader has run."""

from __future__ import annotations

import bisect
import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.ir.block import Block, BlockOp, Step

MAX_BYTES: float | None = None  # of one schedule. None takes the limit from the machine.
SURELY_FITS = 64 * 1024**2


def memory_limit() -> float:
    """The memory that a JupyterHub or Binder allows, or else three quarters of the machine's."""
    import psutil

    number, unit = re.findall(r"([\d.]*)([KMGT]?)", os.environ.get("MEM_LIMIT", "").upper())[0]
    allowed = float(number or "inf") * 1024 ** " KMGT".index(unit)  # in bytes, or as in "2G"
    return float(min(0.75 * psutil.virtual_memory().total, allowed))


def check_size(needed: int) -> None:
    if MAX_BYTES is None and needed <= SURELY_FITS:
        return
    if needed > (limit := memory_limit() if MAX_BYTES is None else MAX_BYTES):
        raise GraphError(
            f"this schedule needs at least {needed / 1024**3:,.1f} GiB, past the limit of "
            f"{limit / 1024**3:.3g} GiB. Feed smaller batches, or save memory with al.checkpoint."
        )


def nbytes(x: Tensor) -> int:
    return int(math.prod(x.shape)) * x.dtype.itemsize


class Placement(NamedTuple):
    """What a back end knows about how its values share memory."""

    whole: Mapping[Tensor, Tensor]  # for a view that shows all of an array in order, that array
    parts: Mapping[Tensor, tuple[Tensor, int]]  # values that lie inside another, at a byte offset
    kept: Collection[Tensor]  # values that must last from one run to the next


class Place(NamedTuple):
    buffer: int | Tensor  # a planned buffer, or the next value of a stored input
    offset: int = 0  # in bytes


class BufferPlan:
    """With `reuse`, values take turns in a buffer, and a step may write over its own input."""

    def __init__(self, block: Block, placement: Placement, reuse: bool) -> None:
        self.placement, self.reuse = placement, reuse
        self.places: dict[Tensor, Place] = {}  # for every value that is written
        self.buffer_sizes: list[int] = []
        self.last_use: dict[Tensor, int] = {}  # the position of the last step that reads it
        self.in_place: set[Tensor] = set()
        self._owner: dict[Tensor, Tensor] = {}  # for a view or a part, whose memory it lies in
        for target, new in block.updates.items():
            self.places[placement.whole.get(new, new)] = Place(target)
        self._plan(block)
        check_size(sum(self.buffer_sizes))

    def _find_last_uses(self, block: Block) -> None:
        owner, last_use, parts = self._owner, self.last_use, self.placement.parts
        for position, step in enumerate(block.steps):
            read = [*step.inputs, *step.outputs]
            if step.op.is_view:
                owner[step.output] = owner.get(read[0], read[0])
            elif parts:
                owner.update((x, parts[x][0]) for x in step.outputs if x in parts)
            if step.outputs[0].guard or step.op.routes:  # then it reads predicates too
                read += [predicate for x in read for predicate, _ in x.guard]
            for x in read:
                last_use[owner.get(x, x)] = position
        kept = (x for x in self.placement.kept if x in block.definitions)
        for x in (*block.outputs, *block.updates.values(), *kept):
            last_use[owner.get(x, x)] = len(block.steps)

    def _plan(self, block: Block) -> None:
        self._find_last_uses(block)
        places, sizes, last_use = self.places, self.buffer_sizes, self.last_use
        free: list[tuple[int, int]] = []  # (size, -buffer), sorted
        expiring: dict[int, list[int]] = defaultdict(list)
        for position, step in enumerate(block.steps):
            for x in () if step.op.is_view else step.outputs:
                if (owner := self._owner.get(x, x)) not in places:
                    if owner is x and (buffer := self._overwritable(step, position)) is not None:
                        expiring[position].remove(buffer)
                        self.in_place.add(x)
                    else:
                        choices = [] if x in self.placement.kept else free
                        buffer = self._allocate(nbytes(owner), choices)
                    places[owner] = Place(buffer)
                    expiring[last_use[owner]].append(buffer)
                if owner is not x:
                    places[x] = Place(places[owner].buffer, self.placement.parts[x][1])
                    last_use[x] = last_use[owner]
            if isinstance(step.op, BlockOp):  # a body has buffers of its own
                self._plan(step.op.body)
            for buffer in expiring.pop(position, ()) if self.reuse else ():
                bisect.insort(free, (sizes[buffer], -buffer))

    def _overwritable(self, step: Step, position: int) -> int | None:
        """The buffer of an input that dies at this step, and that it reads element by element."""
        output, whole, owner = step.outputs[0], self.placement.whole, self._owner
        for x in step.inputs if self.reuse and step.op.in_place else ():
            source = whole.get(x, x)
            if source in self.places and source not in owner and self.last_use[source] == position:
                sharers = [other for other in step.inputs if owner.get(other, other) is source]
                are_alike = all(whole.get(y, y) is source and y.shape == x.shape for y in sharers)
                if are_alike and x.shape == output.shape and x.dtype == output.dtype:
                    return self.places[source].buffer  # type: ignore[return-value]
        return None

    def _allocate(self, size: int, free: list[tuple[int, int]]) -> int:
        best = bisect.bisect_left(free, (size,))
        # Or a small value, such as a mask, would block a large buffer for as long as it lives.
        if best < len(free) and free[best][0] <= 3 * size:
            return -free.pop(best)[1]
        self.buffer_sizes.append(size)
        return len(self.buffer_sizes) - 1
