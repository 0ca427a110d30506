"""Ops that cut, turn or repeat a tensor. Each is written in indexing, reshaping and joining."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.dims import Dim, is_same_size, normalize_axes, normalize_axis
from autograd_lab.core.op import Composite, public
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.comparisons import greater_equal, less_equal
from autograd_lab.ops.filling import diagonal_numbers
from autograd_lab.ops.indexing import along
from autograd_lab.ops.joining import concatenate
from autograd_lab.ops.selection import mask, where


class Rearranging(Composite, built_in=True):
    least_kind = None


@dataclass(eq=False, repr=False)
class Split(Rearranging, built_in=True):
    """One of the parts."""

    sections: Any
    axis: int = 0
    part: int = 0
    name, latex = "split", r"\operatorname{split}(#1)"
    samples = [Sample((2, 6), sections=3, axis=-1, part=1), Sample((4, 2), sections=(1, 3), part=2)]

    def expand(self, x: Tensor) -> Tensor:
        size = x.shape[normalize_axis(self.axis, x.ndim)]
        if isinstance(self.sections, tuple):
            edges = (None, *self.sections, None)
            return along(x, self.axis, slice(*edges[self.part : self.part + 2]))
        if not isinstance(size, Dim) and size % self.sections:
            raise ShapeError(
                f"{size} does not divide into {self.sections} equal parts. As in NumPy, the second "
                "argument is the number of parts, or a list of the places to cut."
            )
        width = size // self.sections
        return along(x, self.axis, slice(self.part * width, (self.part + 1) * width))


@dataclass(eq=False, repr=False)
class Flip(Rearranging, built_in=True):
    axis: Any = None
    name, latex = "flip", r"\operatorname{flip}(#1)"
    samples = [Sample((2, 3), axis=-1), Sample((2, 3, 2), axis=(0, 2)), Sample((2, 3)), Sample(())]

    def expand(self, x: Tensor) -> Tensor:
        axes = normalize_axes(self.axis, x.ndim)
        return x[tuple(slice(None, None, -1 if axis in axes else None) for axis in range(x.ndim))]


@dataclass(eq=False, repr=False)
class Roll(Rearranging, built_in=True):
    shift: Any
    axis: Any = None
    name, latex = "roll", r"\operatorname{roll}(#1)"
    samples = [Sample((2, 3), shift=1, axis=-1), Sample((3, 2), shift=(-4, 1), axis=(0, 1))]
    samples += [Sample((2, 3), shift=2), Sample((0, 3), shift=1, axis=0)]

    def expand(self, x: Tensor) -> Tensor:
        result = x.reshape(x.size) if self.axis is None else x
        shifts, axes = (n if isinstance(n, tuple) else (n,) for n in (self.shift, self.axis or 0))
        if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
            raise ShapeError(f"the shifts {shifts} do not pair up with the axes {axes}")
        for turn in range(max(len(shifts), len(axes))):
            axis = normalize_axis(axes[turn % len(axes)], result.ndim)
            if not is_same_size(size := result.shape[axis], 0):
                cut = -shifts[turn % len(shifts)] % size
                parts = along(result, axis, slice(cut, None)), along(result, axis, slice(cut))
                result = shaped(concatenate(parts, axis), result.shape)
        return shaped(result, x.shape)


def shaped(x: Tensor, shape: Any) -> Tensor:
    """A reshape, unless x plainly has that shape."""
    is_same = x.ndim == len(shape) and all(map(is_same_size, x.shape, shape))
    return x if is_same else x.reshape(tuple(shape))


@dataclass(eq=False, repr=False)
class Tile(Rearranging, built_in=True):
    reps: Any
    name, latex = "tile", r"\operatorname{tile}(#1)"
    samples = [Sample((2, 3), reps=(2,)), Sample((2,), reps=(3, 2)), Sample((), reps=(2,))]

    def expand(self, x: Tensor) -> Tensor:
        rank = max(x.ndim, len(self.reps))
        reps, sizes = ((1,) * (rank - len(each)) + each for each in (self.reps, x.shape))
        spaced = x.reshape([n for size in sizes for n in (1, size)])
        copies = spaced.broadcast_to([n for pair in zip(reps, sizes) for n in pair])
        return copies.reshape([count * size for count, size in zip(reps, sizes)])


@dataclass(eq=False, repr=False)
class Repeat(Rearranging, built_in=True):
    repeats: Any
    axis: int | None = None
    name, latex = "repeat", r"\operatorname{repeat}(#1)"
    samples = [Sample((2, 3), repeats=2, axis=0), Sample((2, 3), repeats=(2, 0, 1), axis=-1)]
    samples += [Sample((2, 2), repeats=3)]

    def expand(self, x: Tensor) -> Tensor:
        x = x.reshape(x.size) if self.axis is None else x
        axis = normalize_axis(self.axis or 0, x.ndim)
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if isinstance(self.repeats, tuple):
            if not isinstance(size, Dim) and len(self.repeats) != size:
                raise ShapeError(f"give one count, or one for each of the {size} elements")
            return along(x, axis, np.arange(len(self.repeats)).repeat(self.repeats))
        copies = x.expand_dims(axis + 1).broadcast_to((*before, size, self.repeats, *after))
        return copies.reshape((*before, size * self.repeats, *after))


@dataclass(eq=False, repr=False)
class Tril(Rearranging, built_in=True):
    k: Any = 0
    name, latex = "tril", r"\operatorname{tril}(#1)"
    samples = [Sample((3, 3)), Sample((2, 2, 3), k=1), Sample([[1, 2], [3, 4]], k=-1)]

    def keeps(self, diagonal: Tensor) -> Tensor:
        return less_equal(diagonal, self.k)

    def expand(self, x: Tensor) -> Tensor:
        if x.ndim < 2:
            raise ShapeError("it takes a matrix, or a stack of them")
        keep = self.keeps(diagonal_numbers(*x.shape[-2:]))
        return mask(x, keep) if x.dtype.kind == "f" else where(keep, x, as_tensor(0, x.dtype))


class Triu(Tril, built_in=True):
    name, latex = "triu", r"\operatorname{triu}(#1)"

    def keeps(self, diagonal: Tensor) -> Tensor:
        return greater_equal(diagonal, self.k)


def _sizes(given: Any) -> Any:
    """A whole number as it is, and several as a tuple."""
    given = given.tolist() if isinstance(given, (Tensor, np.ndarray, np.generic)) else given
    if isinstance(given, (tuple, list)):
        return tuple(map(_sizes, given))
    if not isinstance(given, (int, Dim)):
        raise ShapeError(f"counts, places, shifts and axes are whole numbers, not {given!r}")
    return given


def _counts(given: Any) -> tuple[Any, ...]:
    counts = sizes if isinstance(sizes := _sizes(given), tuple) else (sizes,)
    if any(isinstance(count, int) and count < 0 for count in counts):
        raise ShapeError(f"a number of copies cannot be negative, as in {given!r}")
    return counts


@public(Split)
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """x in so many equal parts, or cut at a list of places. The parts' gradients are joined.

    >>> [part.tolist() for part in al.split([1, 2, 3, 4], 2)]
    [[1, 2], [3, 4]]
    """
    x, sections = as_tensor(x), _sizes(indices_or_sections)
    count = len(sections) + 1 if isinstance(sections, tuple) else sections
    if count < 1:
        raise ShapeError(f"cannot split {x.describe()} into {count} parts")
    return [Split(sections, axis, part)(x) for part in range(count)]


@public(Flip)
def flip(x: Any, axis: Any = None) -> Tensor:
    """Reverse some axes, or all. The gradient is reversed too.

    >>> al.flip([1, 2, 3]).tolist()
    [3, 2, 1]
    """
    return Flip(None if axis is None else _sizes(axis))(x)


@public(Roll)
def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    """Shift the elements, and bring those that fall off back at the start.

    >>> al.roll([1, 2, 3], 1).tolist()
    [3, 1, 2]
    """
    return Roll(_sizes(shift), None if axis is None else _sizes(axis))(x)


@public(Tile)
def tile(x: Any, reps: Any) -> Tensor:
    """Copies of the whole of x, so many along each axis. Their gradients add up.

    >>> al.tile([1, 2], 2).tolist()
    [1, 2, 1, 2]
    """
    return Tile(_counts(reps))(x)


@public(Repeat)
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element so many times in a row. The copies' gradients add up.

    >>> al.repeat([1, 2], 2).tolist()
    [1, 1, 2, 2]
    """
    counts = _counts(repeats)
    return Repeat(counts[0] if len(counts) == 1 else counts, axis)(x)


@public(Tril)
def tril(x: Any, k: Any = 0) -> Tensor:
    """The lower triangle: zeros above the diagonal that lies k above the main one.

    >>> al.tril([[1, 2], [3, 4]]).tolist()
    [[1, 0], [3, 4]]
    """
    return Tril(k)(x)


@public(Triu)
def triu(x: Any, k: Any = 0) -> Tensor:
    """The upper triangle: zeros below the diagonal that lies k above the main one.

    >>> al.triu([[1, 2], [3, 4]]).tolist()
    [[1, 2], [0, 4]]
    """
    return Triu(k)(x)
