"""How each built-in op takes a batch of samples. Mostly, its axes move up by one."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from autograd_lab.core.dims import broadcast, normalize_axes
from autograd_lab.core.primitives import Identity
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Step
from autograd_lab.ops.creation import Arange, OneHot
from autograd_lab.ops.draws import Draw, Permutation
from autograd_lab.ops.indexing import ARRAY, Index, Keyed, Scatter
from autograd_lab.ops.joining import Concatenate, Pad
from autograd_lab.ops.linalg import OfMatrix, Solve
from autograd_lab.ops.linear_algebra import AddBias, Embedding, MatMul
from autograd_lab.ops.losses import ClassLoss
from autograd_lab.ops.normalization import Standardize
from autograd_lab.ops.pair_losses import UnitInterval
from autograd_lab.ops.probabilities import Softmax
from autograd_lab.ops.reductions import ArgMax, Reduction
from autograd_lab.ops.running import AlongAxis
from autograd_lab.ops.selection import where
from autograd_lab.ops.shapes import BroadcastTo, Reshape, Transpose
from autograd_lab.ops.sparse import CsrMatMul
from autograd_lab.ops.state import After
from autograd_lab.ops.windows import FirstMatch, Sliding, WindowMax

if TYPE_CHECKING:
    from autograd_lab.transforms.batching import Batch


def moved(x: Tensor, source: int, target: int, count: int = 1) -> Tensor:
    """x with `count` neighbouring axes moved to another place."""
    axes = list(range(x.ndim))
    taken, axes[source : source + count] = axes[source : source + count], []
    axes[target:target] = taken
    return x if axes == sorted(axes) else x.transpose(axes)


def _shifted(axis: object, x: Tensor) -> tuple[int, ...]:
    return tuple(each + 1 for each in normalize_axes(axis, x.ndim))


def batched(step: Step, batch: Batch) -> Tensor | None:
    """The step's output for every sample, or None if there is no rule for it."""
    op, inputs, output, size = step.op, step.inputs, step.output, batch.size
    if not op.is_built_in:
        return None
    if op.elementwise or isinstance(op, (Identity, UnitInterval, Solve)):
        return op(*(batch.padded(x, output.ndim) for x in inputs))
    match op, inputs:
        case MatMul(), (a, b):
            return _product(a, b, output, batch)
        case AddBias(), (x, bias):
            aligned = op.aligned(x.shape)
            shape = (size, *aligned) if bias in batch.batched else aligned
            return batch[x] + batch[bias].reshape(shape)
        case Reshape(), (x,):
            return batch[x].reshape(size, *output.shape)
        case BroadcastTo(), (x,):
            return batch.padded(x, output.ndim).broadcast_to((size, *output.shape))
        case Transpose(), (x,):
            return batch[x].transpose([0, *(axis + 1 for axis in op.order(x))])
        case ArgMax(axis=None), (x,):
            return type(op)(1)(batch[x].reshape(size, x.size)).reshape(size, *output.shape)
        case ArgMax() | AlongAxis(), (x,):
            return replace(op, axis=_shifted(op.axis, x)[0])(batch[x])
        case OfMatrix(), (x,):
            return op(batch[x])
        case Reduction() | Softmax(), (x,) if x.ndim:
            return replace(op, axis=_shifted(op.axis, x))(batch[x])
        case Reduction() | Softmax(), (x,):
            return replace(op, axis=1)(batch[x].reshape(size, 1)).reshape(size)
        case Standardize(), (x, *_):
            return Standardize(_shifted(op.axes, x))(*map(batch.whole, inputs))
        case ClassLoss(), (scores, _):
            each = type(op)("none", _shifted(op.axis, scores)[0])(*map(batch.whole, inputs))
            if op.reduction == "none" or each.ndim == 1:
                return each
            return (each.sum if op.reduction == "sum" else each.mean)(tuple(range(1, each.ndim)))
        case Concatenate(), (x, *_):
            return Concatenate(_shifted(op.axis, x)[0])(*map(batch.whole, inputs))
        case Pad(), (x,):
            return Pad(((0, 0), *map(tuple, op.widths(x.ndim))), op.constant_values)(batch[x])
        case Keyed(), _:
            return _indexed(step, op, batch)
        case Embedding(), (tokens, weight) if weight in batch.batched:
            rows = batch.whole(tokens)
            rows = where(rows < 0, weight.shape[0], rows)  # out of range, as for a shared weight
            return batch[weight][_samples(batch, tokens.ndim), rows]
        case Embedding() | OneHot() | After(), (x, *others):
            return op(batch.whole(x), *map(batch.__getitem__, others))
        case Draw(), (x, *others) if not isinstance(op, Permutation):
            return op(batch.whole(x), *(batch.padded(other, x.ndim) for other in others))
        case Sliding() | WindowMax() | FirstMatch(), _:  # each channel is on its own already
            joined = (batch.whole(x).reshape(size * x.shape[0], *x.shape[1:]) for x in inputs)
            return op(*joined).reshape(size, *output.shape)
        case CsrMatMul(), (values, columns) if values not in batch.batched:
            (rows, count), wide = output.shape, moved(batch[columns], 0, 1)
            product = op(batch[values], wide.reshape(columns.shape[0], size * count))
            return moved(product.reshape(rows, size, count), 1, 0)
    return None


def _product(a: Tensor, b: Tensor, output: Tensor, batch: Batch) -> Tensor:
    if b not in batch.batched and b.ndim <= 2:
        return batch[a] @ batch[b]
    if a not in batch.batched and (a.ndim, b.ndim) == (2, 1):
        return batch[b] @ batch[a].T
    # A vector counts as one row on the left, and as one column on the right.
    left, right = (
        (1, *a.shape) if a.ndim == 1 else a.shape,
        (*b.shape, 1) if b.ndim == 1 else b.shape,
    )
    rank = max(len(left), len(right))

    def as_stack(x: Tensor, shape: tuple[int, ...]) -> Tensor:
        if x in batch.batched:
            shape = (batch.size, *[1] * (rank - len(shape)), *shape)
        return batch[x] if batch[x].shape == shape else batch[x].reshape(shape)

    product, shape = as_stack(a, left) @ as_stack(b, right), (batch.size, *output.shape)
    return product if product.shape == shape else product.reshape(shape)


def _samples(batch: Batch, rank: int) -> Tensor:
    """An index that picks each sample from its own row, beside other indices of this rank."""
    return Arange(batch.size)().reshape(batch.size, *[1] * rank)


def _indexed(step: Step, op: Keyed, batch: Batch) -> Tensor:
    (x, *indices), size = step.inputs, batch.size
    is_scatter = isinstance(op, Scatter)
    whole_shape = (size, *step.output.shape)
    if not indices:
        key = (slice(None), *op.key)
        return (Scatter(key, whole_shape) if is_scatter else Index(key))(batch[x])
    rank = len(broadcast(*(index.shape for index in indices)))
    at = op.picked_axis((step.output if is_scatter else x).ndim)
    picks = [batch.padded(index, rank) for index in indices]
    if not is_scatter and x not in batch.batched:
        return moved(op(batch[x], *picks), at, 0)
    # With an index for the samples in front, NumPy puts the axes of all the indices first.
    key, picks = (ARRAY, *op.key), [_samples(batch, rank), *picks]
    if is_scatter:
        return Scatter(key, whole_shape)(moved(batch.whole(x), 1 + at, 1, rank), *picks)
    return moved(Index(key)(batch[x], *picks), 1, 1 + at, rank)
