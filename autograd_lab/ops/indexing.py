"""NumPy's indexing. Its gradient adds each element back at the place that it was taken from."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import INT64, Array, DType
from autograd_lab.core.context import context
from autograd_lab.core.dims import (
    Dim,
    Formula,
    Shape,
    broadcast,
    is_known,
    normalize_axis,
    same_shape,
)
from autograd_lab.core.leaves import Literal
from autograd_lab.core.op import Gradients, Op
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.registry import registered
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, OutOfRangeError, ShapeError
from autograd_lab.ops.patches import Patches

ARRAY = "array"  # marks the places in a key that the op's index operands fill, in order


@dataclass(eq=False, repr=False)
class Keyed(Op, built_in=True):
    key: Any
    operands, least_kind = None, None

    def __post_init__(self) -> None:
        key = self.key if isinstance(self.key, tuple) else (self.key,)
        # With an ellipsis, NumPy gives a 0-d array where it would give a scalar.
        self.key = key if any(part is ... for part in key) else (*key, ...)

    def picked_axis(self, rank: int) -> int:
        """Where the index arrays' axes stand in the result of indexing a tensor of this rank."""
        spans = [part is None or part is ... or isinstance(part, slice) for part in self.key]
        first = spans.index(False)
        # NumPy's rule: adjacent picks stay where they are, and separated ones go first.
        if not all(spans[first + spans.count(False) :]):
            return 0
        skipped = rank - sum(part is not None and part is not ... for part in self.key)
        return sum(skipped if part is ... else 1 for part in self.key[:first])

    def filled(self, indices: tuple[Array, ...]) -> tuple[Any, ...]:
        remaining = iter(indices)
        return tuple(next(remaining) if isinstance(part, str) else part for part in self.key)

    def settings(self) -> list[str]:
        """The key as one writes it, with a dot in the place of each index operand."""
        key = self.key[:-1] if self.key[-1] is ... else self.key
        return [] if key in [(), (ARRAY,)] else [f"key=[{', '.join(map(_written, key))}]"]


def _written(part: Any) -> str:
    if isinstance(part, slice):
        ends = ("" if end is None else str(end) for end in (part.start, part.stop, part.step))
        return ":".join(ends).removesuffix(":")
    return "..." if part is ... else "·" if isinstance(part, str) else str(part)


class Index(Keyed, built_in=True):
    name, latex = "index", r"{#1}[\cdot]"
    samples = [
        Sample((3, 4), key=(slice(None), slice(None, None, -2))),
        Sample((2, 3), key=(..., None, -1)),
        Sample((3,), key=0),
        Sample((3, 2), [0, 0, -1], key=ARRAY),
        Sample((2, 3, 4), [[0], [1]], [1, 1, 3], key=(ARRAY, slice(None), ARRAY)),
        Sample((2, 3, 4), [2, 0], key=(slice(None), 1, ARRAY)),
    ]

    @property
    def is_view(self) -> bool:  # type: ignore[override]
        return not any(isinstance(part, str) for part in self.key)

    def infer_shape(self, x: Tensor, *indices: Tensor) -> Shape:
        skipped = x.ndim - sum(part is not None and part is not ... for part in self.key)
        if skipped < 0 or sum(part is ... for part in self.key) > 1:
            raise OutOfRangeError(f"too many indices for {x.ndim} dimension(s)")
        sizes, shape = iter(x.shape), []
        for part in self.key:
            if part is None:
                shape.append(1)
            elif part is ...:
                shape.extend(next(sizes) for _ in range(skipped))
            elif isinstance(part, slice):
                shape.append(_slice_length(part, next(sizes)))
            else:
                size = next(sizes)
                if isinstance(part, int) and isinstance(size, int) and not -size <= part < size:
                    raise OutOfRangeError(f"index {part} is outside an axis of size {size}")
        if indices:
            at = self.picked_axis(x.ndim)
            shape[at:at] = broadcast(*(operand.shape for operand in indices))
        return tuple(shape)

    def view(self, x: Array) -> Any:
        return x[self.key]

    def kernel(self, x: Array, *indices: Array, out: Array) -> None:
        try:
            out[...] = x[self.filled(indices)]
        except IndexError as error:
            raise OutOfRangeError(str(error)) from None

    def backward(self, grad: Tensor, output: Tensor, x: Tensor, *indices: Tensor) -> Gradients:
        return scatter(self.key, x.shape, grad, *indices), *[None] * len(indices)

    def flops(self, output: Tensor, *inputs: Tensor) -> int:
        return 0


def _slice_length(part: slice, size: Any) -> Any:
    if part.step == 0:
        raise ShapeError("a slice's step cannot be zero")
    if is_known((part, size)):
        return len(range(size)[part])
    start, stop, step = part.start, part.stop, part.step
    if step in (None, 1, -1) and start is None and stop is None:
        return size
    is_prefix = start is None and step is None and isinstance(stop, Dim) and isinstance(size, int)
    if is_prefix and context.example and stop.is_product and 0 <= stop <= size:
        return stop
    if step is None and is_known(part) and (start, stop) in [(None, 1), (0, 1), (-1, None)]:
        return 1  # a batch is never empty
    return Dim([Formula(f"{size}[{_written(part)}]", _slice_length, (part, size))])


@dataclass(eq=False, repr=False)
class Scatter(Keyed, built_in=True):
    """Zeros, with `values` added at the key. Repeated indices add up."""

    shape: Shape
    name, latex = "scatter", r"\operatorname{scatter}(#1)"
    samples = [Sample((3,), [0, 0, 1], key=ARRAY, shape=(4,)), Sample((2,), key=1, shape=(3, 2))]

    def infer_shape(self, values: Tensor, *indices: Tensor) -> Shape:
        return self.shape

    def kernel(self, values: Array, *indices: Array, out: Array) -> None:
        out.fill(0)
        try:
            self.add_to(out, values, *indices)
        except IndexError as error:
            raise OutOfRangeError(str(error)) from None

    def add_to(self, out: Array, values: Array, *indices: Array) -> None:
        if not indices:
            out[self.key] += values
        elif out.size > 16 * values.size:
            np.add.at(out, self.filled(indices), values)
        else:  # np.add.at is many times faster on flat positions, but those take a whole pass
            positions = np.arange(out.size).reshape(out.shape)[self.filled(indices)]
            np.add.at(out.reshape(-1), positions.ravel(), values.ravel())

    def backward(self, grad: Tensor, output: Tensor, values: Tensor, *indices: Tensor) -> Gradients:
        return Index(self.key)(grad, *indices), *[None] * len(indices)


def scatter(key: Any, shape: Shape, values: Tensor, *indices: Tensor) -> Tensor:
    op = Scatter(key, shape)
    if context.recording or any(x.array is None for x in (values, *indices)):
        return op(values, *indices)
    arrays = [x.value for x in (values, *indices)]
    return Patches(shape, values.dtype, (lambda out: op.add_to(out, *arrays), None))


COMPUTED_MASK = (
    "indexing with a computed mask gives a shape that depends on the data, so it cannot be "
    "compiled. Keep the shape with al.where(mask, x, 0)."
)


@dataclass(eq=False, repr=False)
class TruePositions(Op, built_in=True):
    """Where a mask holds, along one of its axes. Only eager code can know how many there are."""

    axis: int = 0
    name, latex = "true_positions", r"\operatorname{nonzero}(#1)"
    least_kind, differentiable = None, False

    def evaluate(self, inputs: Any, arrays: Any) -> Array:
        positions: Array = arrays[0].nonzero()[self.axis]
        return positions

    def kernel(self, mask: Array, out: Array) -> None:
        out[...] = mask.nonzero()[self.axis]

    def infer_shape(self, mask: Tensor) -> Shape:
        if mask.dead:
            return (0,)
        raise GraphError(COMPUTED_MASK)

    def infer_dtype(self, mask: Tensor) -> DType:
        return INT64


@registered
def index(x: Any, key: Any) -> Tensor:
    """x[key].

    >>> al.grad(lambda x: x[[0, 0]].sum())([1.0, 5.0])
    array([2., 0.])
    """
    parts = [_key_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    widths = [_axes_taken(part) for part in parts]
    template: list[Any] = []
    indices: list[Any] = []
    axis = 0
    for part, width in zip(parts, widths):
        if not isinstance(part, Tensor):
            template.append(part)
        elif part.dtype.kind != "b":
            template.append(ARRAY)
            indices.append(part)
        else:
            if not width or not same_shape(part.shape, x.shape[axis : axis + width]):
                raise OutOfRangeError(f"a mask of shape {part.shape} does not fit {x.describe()}")
            template += [ARRAY] * width
            if isinstance(part, Literal):
                indices += part.value.nonzero()
            else:
                indices += [TruePositions(mask_axis)(part) for mask_axis in range(width)]
        axis += x.ndim - sum(widths) if part is ... else width
    return Index(tuple(template))(x, *indices)


def along(x: Tensor, axis: int, key: Any) -> Tensor:
    """x, indexed along one axis."""
    return index(x, (slice(None),) * normalize_axis(axis, x.ndim) + (key,))


def _axes_taken(part: Any) -> int:
    if isinstance(part, Tensor) and part.dtype.kind == "b":
        return part.ndim
    return 0 if part is None or part is ... else 1


def _key_part(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, Dim):
        return part
    if isinstance(part, slice):
        return slice(*map(_slice_bound, (part.start, part.stop, part.step)))
    if isinstance(part, (int, np.integer)) and not isinstance(part, bool):
        return int(part)
    indices = as_tensor(np.zeros(0, int) if isinstance(part, list) and not part else part)
    if indices.dtype.kind == "f":
        raise OutOfRangeError(
            f"indices are integers or booleans, and {indices.describe()} holds {indices.dtype}"
        )
    return indices


def _slice_bound(bound: Any) -> Any:
    if isinstance(bound, Tensor) and not isinstance(bound, Literal):
        raise GraphError("a tensor cannot bound a slice: index with it, or use int(tensor)")
    return bound if bound is None or isinstance(bound, Dim) else operator.index(bound)
