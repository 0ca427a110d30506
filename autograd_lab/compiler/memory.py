"""Plans where every array lives. A buffer is reused as soon as its last reader has run."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from autograd_lab.compiler.computation import Computation, Stored
from autograd_lab.compiler.fast_ops import Pack
from autograd_lab.core.primitives import Identity
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.ops.shapes import Reshape

MAX_BYTES = 2 * 1024**3  # of one schedule. Binder has no more than this.


def check_size(needed: int) -> None:
    if needed > MAX_BYTES:
        raise GraphError(
            f"this schedule needs at least {needed / 1024**3:,.1f} GiB, past the limit of "
            f"{MAX_BYTES / 1024**3:g} GiB. Feed smaller batches, or on a large machine raise "
            "al.compiler.memory.MAX_BYTES."
        )


def whole_source(x: Tensor) -> Tensor:
    """The tensor that x shows whole and in order, looking through reshapes."""
    while isinstance(x.op, (Reshape, Identity)):
        x = x.inputs[0]
    return x


def nbytes(x: Tensor) -> int:
    return int(x.size * x.dtype.itemsize)


class Place(NamedTuple):
    buffer: int | Stored  # a planned buffer, or the next value of a variable
    offset: int = 0  # in bytes


class Layout(NamedTuple):
    places: dict[Tensor, Place]  # for every step that writes
    buffer_sizes: list[int]
    last_use: dict[Tensor, int]  # the position of the last step that reads its memory
    in_place: set[Tensor]  # steps that write over one of their inputs


def plan_memory(computation: Computation, reuse: bool, kept: Collection[Tensor]) -> Layout:
    """`kept` are steps whose results must last from one run to the next."""
    steps = computation.steps
    layout = Layout({}, [], {}, set())
    places, sizes, last_use, in_place = layout

    # Views share their input's memory, and packed parts lie inside their pack.
    parts: dict[Tensor, tuple[Tensor, int]] = {}
    for node in steps:
        if isinstance(node.op, Pack):
            offset = 0
            for part in node.inputs:
                parts[whole_source(part)] = (node, offset)
                offset += nbytes(part)
    owner: dict[Tensor, Tensor] = {}
    whole: dict[Tensor, Tensor] = {}
    for node in computation.order:
        is_view = node.op is not None and node.op.is_view
        owner[node] = owner[node.inputs[0]] if is_view else parts.get(node, (node,))[0]
        whole[node] = whole[node.inputs[0]] if isinstance(node.op, (Reshape, Identity)) else node

    for position, node in enumerate(steps):
        # A step also reads the predicates that guard it, and a merge those of its inputs.
        guards = node.guard.union(*(operand.guard for operand in node.inputs))
        for read in (node, *node.inputs, *(predicate for predicate, _ in guards)):
            last_use[owner[read]] = position
    last_use |= {owner[tensor]: len(steps) for tensor in (*computation.roots, *kept)}
    places |= {whole[new]: Place(target) for target, new in computation.updates.items()}

    free: list[tuple[int, int]] = []  # (size, -buffer), sorted
    expiring: dict[int, list[int]] = defaultdict(list)

    def overwritable(node: Tensor, position: int) -> Tensor | None:
        for x in node.inputs:
            source = whole[x]
            ends_here = source in places and owner[x] is source and last_use[source] == position
            if ends_here and (x.shape, x.dtype) == (node.shape, node.dtype):
                sharers = (other for other in node.inputs if owner[other] is source)
                if all(whole[other] is source and other.shape == x.shape for other in sharers):
                    return source
        return None

    def allocate(size: int, fresh: bool) -> int:
        best = bisect.bisect_left(free, (size,))
        if not fresh and best < len(free) and free[best][0] <= 4 * size:
            return -free.pop(best)[1]
        sizes.append(size)
        return len(sizes) - 1

    for position, node in enumerate(steps):
        assert node.op is not None
        home = owner[node]
        if not node.op.is_view and home not in places:
            may_overwrite = reuse and node.op.in_place and home is node
            if may_overwrite and (source := overwritable(node, position)) is not None:
                buffer = places[source].buffer
                assert isinstance(buffer, int)
                expiring[position].remove(buffer)
                in_place.add(node)
            else:
                buffer = allocate(nbytes(home), fresh=not reuse or node in kept)
            places[home] = Place(buffer)
            expiring[last_use[home]].append(buffer)
        if node in parts:
            places[node] = Place(places[home].buffer, parts[node][1])
            last_use[node] = last_use[home]
        for buffer in expiring.pop(position, ()) if reuse else ():
            bisect.insort(free, (sizes[buffer], -buffer))
    check_size(sum(sizes))
    return layout
