"""Ops that build a larger tensor from parts. Their gradients cut the parts out again."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Shape, normalize_axis, same_shape
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.shapes import expand_dims, reshape


@dataclass(eq=False, repr=False)
class Concatenate(Op, built_in=True):
    axis: int = 0
    name, latex = "concatenate", r"\operatorname{concatenate}(#*)"
    operands, least_kind = None, "b"
    samples = [Sample((2, 3), (1, 3), (0, 3)), Sample((2, 1), (2, 3), axis=-1)]

    def infer_shape(self, *parts: Tensor) -> Shape:
        if not parts:
            raise ShapeError("there is nothing to join")
        first = parts[0].shape
        axis = normalize_axis(self.axis, len(first))
        for part in parts:
            others = part.shape[:axis] + first[axis : axis + 1] + part.shape[axis + 1 :]
            if part.ndim != len(first) or not same_shape(others, first):
                raise ShapeError(f"the parts may differ in size only along axis {self.axis}")
        return (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])

    def kernel(self, *parts: Array, out: Array) -> None:
        np.concatenate(parts, self.axis, out=out)

    def backward(self, grad: Tensor, output: Tensor, *parts: Tensor) -> Gradients:
        axis = normalize_axis(self.axis, grad.ndim)
        edges = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
        keys = [(slice(None),) * axis + (slice(*span),) for span in itertools.pairwise(edges)]
        return [lambda key=key: grad[key] for key in keys]

    def flops(self, output: Tensor, *parts: Tensor) -> int:
        return 0


@dataclass(eq=False, repr=False)
class Stack(Composite, built_in=True):
    axis: int = 0
    name, latex = "stack", r"\operatorname{stack}(#*)"
    operands, least_kind = None, "b"
    samples = [Sample((2, 3), (2, 3), axis=-1), Sample((), (), ())]

    def expand(self, *parts: Tensor) -> Tensor:
        if not all(same_shape(part.shape, parts[0].shape) for part in parts):
            raise ShapeError("all parts must have one shape. Did you mean concatenate?")
        return concatenate([expand_dims(part, self.axis) for part in parts], self.axis)


@dataclass(eq=False, repr=False)
class Pad(Op, built_in=True):
    pad_width: Any
    constant_values: float = 0
    name, latex, least_kind = "pad", r"\operatorname{pad}(#1)", None
    samples = [Sample((2, 3), pad_width=1), Sample((2, 3), pad_width=((0, 0), (2, 1)))]
    samples += [Sample((3,), pad_width=(1, 2), constant_values=5.0)]

    def widths(self, rank: int) -> list[list[int]]:
        given = np.asarray(self.pad_width, dtype=object)
        fits = given.shape in [(), (1,), (2,), (1, 1), (1, 2), (rank, 1), (rank, 2)]
        if not fits or not all(isinstance(n, (int, np.integer)) and n >= 0 for n in given.flat):
            raise ShapeError(
                f"pad_width is a count, a (before, after) pair or one pair for each of the "
                f"{rank} axes, with no negative count, and not {self.pad_width}"
            )
        widths: list[list[int]] = np.broadcast_to(given.astype(int), (rank, 2)).tolist()
        return widths

    def interior(self, rank: int) -> tuple[slice, ...]:
        return tuple(slice(before, -after or None) for before, after in self.widths(rank))

    def infer_shape(self, x: Tensor) -> Shape:
        return tuple(size + sum(width) for size, width in zip(x.shape, self.widths(x.ndim)))

    def kernel(self, x: Array, out: Array) -> None:
        out.fill(self.constant_values)
        out[self.interior(x.ndim)] = x

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad[self.interior(x.ndim)]

    def flops(self, output: Tensor, x: Tensor) -> int:
        return 0


@public(Concatenate)
def concatenate(parts: Iterable[Any], axis: int | None = 0) -> Tensor:
    """Join tensors along an axis that they have. With axis=None, flatten them first.

    >>> al.concatenate([[1, 2], [3]]).tolist()
    [1, 2, 3]
    """
    if axis is None:
        return Concatenate()(*(reshape(part, -1) for part in parts))
    return Concatenate(axis)(*parts)


@public(Stack)
def stack(parts: Iterable[Any], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis.

    >>> al.stack([[1, 2], [3, 4]], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    return Stack(axis)(*parts)


@public(Pad)
def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Tensor:
    """Surround x with a constant. `pad_width` is as in NumPy: (before, after) for each axis.

    >>> al.pad([1, 2], (1, 2)).tolist()
    [0, 1, 2, 0, 0]
    """
    if mode != "constant":
        raise ValueError(f"pad has no mode {mode!r}: index with np.pad(np.arange(n), ...) instead")
    return Pad(pad_width, constant_values)(x)
