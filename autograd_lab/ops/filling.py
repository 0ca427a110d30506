"""Tensors made from nothing but a shape, whose sizes may be unknown. Their floats are float32."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import as_dtype
from autograd_lab.core.dims import Dim, as_shape, of_sizes
from autograd_lab.core.hints import wrong_call
from autograd_lab.core.op import Composite, public
from autograd_lab.core.promotion import as_tensor, cast
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.creation import Arange


@dataclass(eq=False, repr=False)
class Zeros(Composite, built_in=True):
    shape: Any
    dtype: str = "float32"
    name, latex, operands, blocks_gradient = "zeros", "0", (), True
    samples = [Sample(shape=(2, 3)), Sample(shape=(), dtype="int64")]
    fill = 0

    def expand(self) -> Tensor:
        return as_tensor(self.fill, as_dtype(self.dtype)).broadcast_to(self.shape)


class Ones(Zeros, built_in=True):
    name, latex, fill = "ones", "1", 1


@dataclass(eq=False, repr=False)
class Full(Composite, built_in=True):
    shape: Any
    name, latex, operands, least_kind = "full", r"\operatorname{full}(#1)", ("value",), None
    samples = [Sample((), shape=(2, 3)), Sample((3,), shape=(2, 3))]

    def expand(self, value: Tensor) -> Tensor:
        return value.broadcast_to(self.shape)


@dataclass(eq=False, repr=False)
class Eye(Composite, built_in=True):
    shape: Any
    k: int = 0
    dtype: str = "float32"
    name, latex, operands, blocks_gradient = "eye", "I", (), True
    samples = [Sample(shape=(2, 2)), Sample(shape=(2, 3), k=1, dtype="bool")]

    def expand(self) -> Tensor:
        return cast(diagonal_numbers(*self.shape) == self.k, as_dtype(self.dtype))


@dataclass(eq=False, repr=False)
class DiagonalNumbers(Composite, built_in=True, listed=False):
    """For each element of a matrix, how far above the main diagonal it lies."""

    shape: Any
    name, latex, operands, differentiable = "diagonal_numbers", "(j - i)", (), False

    def expand(self) -> Tensor:
        return Arange(self.shape[1])()[None] - Arange(self.shape[0])()[:, None]


def diagonal_numbers(rows: Any, columns: Any) -> Tensor:
    return DiagonalNumbers((rows, columns))()


@public(Zeros)
def zeros(shape: Any, dtype: Any = np.float32) -> Tensor:
    """A tensor of zeros. To train it, write `al.parameter(al.zeros(shape))`.

    >>> al.zeros((2, 1)).tolist()
    [[0.0], [0.0]]
    """
    return Zeros(as_shape(shape), _dtype_name(dtype, "zeros"))()


@public(Ones)
def ones(shape: Any, dtype: Any = np.float32) -> Tensor:
    """A tensor of ones.

    >>> al.ones(2, int).tolist()
    [1, 1]
    """
    return Ones(as_shape(shape), _dtype_name(dtype, "ones"))()


def _dtype_name(dtype: Any, function: str) -> str:
    if isinstance(dtype, (int, np.integer, Dim)):
        raise wrong_call(function)
    return as_dtype(np.float32 if dtype is None else dtype).name


@public(Full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """One value, repeated. If that is a tensor, it gets the sum of the gradients.

    >>> al.full(2, 0.5).tolist()
    [0.5, 0.5]
    """
    dtype = np.float32 if dtype is None and type(fill_value) is float else dtype
    value = as_tensor(fill_value)
    return Full(as_shape(shape))(value if dtype is None else cast(value, as_dtype(dtype)))


@public(Arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """start, start + step, ..., up to but not including stop. Given one number, it starts at 0.

    >>> al.arange(3).tolist(), al.arange(1, 0, -0.5).tolist()
    ([0, 1, 2], [1.0, 0.5])
    """
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    if not isinstance(step, Dim) and step == 0:
        raise ValueError("arange's step cannot be zero")
    is_whole = not any(isinstance(number, float) for number in (start, stop, step))
    if is_whole and type(start) is type(step) is int and (start, step) == (0, 1):
        numbers = Arange(stop)()
    else:
        count = (
            -((start - stop) // step) if is_whole else of_sizes(math.ceil, (stop - start) / step)
        )
        numbers = Arange(count)() * step + start
        numbers = cast(numbers, as_dtype(np.int64)) if is_whole else numbers
    if dtype is None and is_whole:
        return numbers
    return cast(numbers, as_dtype(np.float32 if dtype is None else dtype))


def _number(given: Any) -> Any:
    number = given.item() if isinstance(given, (Tensor, np.generic, np.ndarray)) else given
    return number if isinstance(number, (Dim, float)) else operator.index(number)


@public(Eye)
def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = np.float32) -> Tensor:
    """A matrix of N rows and M columns, with ones on the diagonal that lies k above the main one.

    >>> al.eye(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    return Eye(as_shape((N, N if M is None else M)), k, as_dtype(dtype).name)()
