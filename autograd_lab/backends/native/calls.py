"""The calls that carry out a step, and how each is cut into parts for several cores."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autograd_lab.backends.native import products, sparse
from autograd_lab.backends.native.compiling import Routine
from autograd_lab.backends.native.loops import Function, Loop, adding, filling
from autograd_lab.backends.native.primitives import type_name
from autograd_lab.core.arrays import Array

WORK_OF_AN_ELEMENT = 40  # a product does this many operations while a loop does one element


class Argument(NamedTuple):
    array: Array
    move: int = 0  # bytes, from one iteration of a scan to the next


class Call(NamedTuple):
    """`cut(n)` gives rounds of calls with the same effect. Those of a round can run at once."""

    function: Function | Routine
    arguments: list[Argument]
    work: float
    cut: Callable[[int], list[list[Call]]] | None = None


def _sizes(*sizes: int) -> Argument:
    return Argument(np.array(sizes, np.int64))


def _shares(size: int, parts: int) -> Iterator[slice]:
    unit = 16 if size >= 64 * parts else 1  # whole registers, and no cache line for two cores
    edges = sorted({size, *(size * part // parts // unit * unit for part in range(parts))})
    return itertools.starmap(slice, itertools.pairwise(edges))


def for_each(kind: Callable[[str], Function], source: Argument, target: Argument) -> Call:
    size = target.array.size
    return Call(kind(type_name(target.array.dtype)), [source, target, _sizes(size)], size)


def fill(target: Argument, number: float) -> Call:
    return for_each(filling, Argument(np.array(number, target.array.dtype)), target)


def loop_call(loop: Loop, arguments: list[Argument], elements: int) -> Call:
    def cut(parts: int) -> list[list[Call]]:
        """Each part has some turns of the outermost loop, and totals of its own for any sum."""
        zeroing, shared, totalling = [], [], []
        for share in _shares(loop.sizes[0], parts):
            own = [
                Argument(as_strided(x, loop.sizes[:1], [stride * x.itemsize])[share], move)
                for (x, move), stride in zip(arguments, loop.outer_strides)
            ]
            for position in loop.outer_sums if share.start else ():
                own[position] = Argument(np.empty_like(arguments[position].array))
                zeroing.append(fill(own[position], 0))
                totalling.append([for_each(adding, own[position], arguments[position])])
            sizes = _sizes(share.stop - share.start, *loop.sizes[1:])
            shared.append(Call(loop.function, [*own, sizes], 0))
        return [zeroing, shared, *totalling]

    whole = [*arguments, _sizes(*loop.sizes)]
    work = WORK_OF_AN_ELEMENT * elements
    return Call(loop.function, whole, work, cut if loop.outer_strides else None)


def product_call(a: Argument, b: Argument, out: Argument) -> Call:
    routine, (*stack, m, n) = products.routine_for(a.array, b.array), out.array.shape

    def call(*arrays: Array) -> Call:
        moving = [Argument(x, whole.move) for x, whole in zip(arrays, (a, b, out))]
        others = map(Argument, products.further_arguments(routine, *arrays))
        return Call(routine, [*moving, *others], 2 * arrays[2].size * arrays[0].shape[-1])

    def cut(parts: int) -> list[list[Call]]:
        x, y = (np.broadcast_to(z, (*stack, *z.shape[-2:])) for z in (a.array, b.array))
        if math.prod(stack) > 1:
            before = (slice(None),) * (axis := int(np.argmax(stack)))
            keys = [(*before, share) for share in _shares(stack[axis], parts)]
            return [[call(x[key], y[key], out.array[key]) for key in keys]]
        if n > m and (routine is products.BY_BLAS or m == 1):  # ours write whole rows
            return [[call(x, y[..., j], out.array[..., j]) for j in _shares(n, parts)]]
        return [[call(x[..., i, :], y, out.array[..., i, :]) for i in _shares(m, parts)]]

    return call(a.array, b.array, out.array)._replace(cut=cut)


def sparse_call(values: Argument, index: Argument, strips: Argument, out: Argument) -> Call:
    count, rows, width = out.array.shape

    def call(share: slice) -> Call:
        sizes = _sizes(*strips.array.shape, rows, share.start, share.stop)
        work = 6 * values.array.size * count * max(width, 8)
        return Call(sparse.ROUTINE, [values, index, strips, out, sizes], work)

    return call(slice(0, rows))._replace(cut=lambda parts: [[*map(call, _shares(rows, parts))]])
