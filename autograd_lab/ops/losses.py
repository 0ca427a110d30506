"""Losses over classes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import INT64, Array
from autograd_lab.core.dims import Shape, normalize_axis, same_shape
from autograd_lab.core.op import Gradients, Op, public
from autograd_lab.core.promotion import as_tensor, cast, common_dtype
from autograd_lab.core.samples import Probabilities, Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, LabelError, ShapeError
from autograd_lab.ops.arithmetic import MultiplyNoNan
from autograd_lab.ops.creation import checked_labels, one_hot
from autograd_lab.ops.elementary import log
from autograd_lab.ops.probabilities import LogSoftmax, log_softmax, softmax
from autograd_lab.ops.reductions import shared_among
from autograd_lab.ops.selection import mask, where
from autograd_lab.ops.shapes import expand_dims, inverse

TOLERANCE = 1e-3  # on the sum of a row of probabilities


@dataclass(eq=False, repr=False)
class Loss(Op, built_in=True):
    reduction: str = "mean"

    def __post_init__(self) -> None:
        if self.reduction not in ("mean", "sum", "none"):
            raise ValueError(f'reduction is "mean", "sum" or "none", not {self.reduction!r}')

    def reduce(self, losses: Any) -> Any:
        """Works on a tensor or on an array."""
        return losses if self.reduction == "none" else getattr(losses, self.reduction)()


@dataclass(eq=False, repr=False)
class ClassLoss(Loss, built_in=True):
    """-Σ t ln p, for a target t that is given as class labels or as rows of probabilities."""

    axis: int = -1
    uncast = (1,)

    def per_sample_shape(self, scores: Tensor) -> Shape:
        axis = normalize_axis(self.axis, scores.ndim)
        return scores.shape[:axis] + scores.shape[axis + 1 :]

    def infer_shape(self, scores: Tensor, target: Tensor) -> Shape:
        samples = self.per_sample_shape(scores)
        if not same_shape(target.shape, samples) and not same_shape(target.shape, scores.shape):
            raise ShapeError(
                f"the target must hold class labels of shape {samples}, or probabilities of "
                f"shape {scores.shape}"
            )
        if math.prod(samples) == 0 and self.reduction == "mean":
            raise ShapeError("an empty batch has no mean loss")
        return samples if self.reduction == "none" else ()

    def write_loss(self, log_p: Array, target: Array, out: Array) -> None:
        if target.ndim < log_p.ndim:
            classes = log_p.shape[self.axis]
            labels = checked_labels(target, classes).ravel()
            rows = log_p if self.axis == -1 else np.moveaxis(log_p, self.axis, -1)
            picked = rows.reshape(len(labels), classes)[np.arange(len(labels)), labels]
            picked = picked.reshape(target.shape)
        else:
            if problem := _not_probabilities(target, self.axis):
                raise LabelError(
                    f"a target of the prediction's shape holds probabilities: {problem}"
                )
            picked = np.where(target == 0, 0, target * log_p).sum(self.axis)  # 0 ln 0 is 0
        out[...] = self.reduce(0 - picked)

    def target_rows(self, scores: Tensor, target: Tensor) -> Tensor:
        if target.ndim == scores.ndim:
            return cast(target, scores.dtype)
        axis = self.axis % scores.ndim
        rows = one_hot(target, scores.shape[axis], scores.dtype)
        if axis == target.ndim:
            return rows
        return rows.transpose(inverse((*range(axis), *range(axis + 1, scores.ndim), axis)))

    def per_class(self, grad: Tensor, scores: Tensor) -> Tensor:
        """The gradient that reaches each sample's loss, ready to broadcast over the classes."""
        if self.reduction == "none":
            return expand_dims(grad, self.axis)
        count = math.prod(self.per_sample_shape(scores))
        return shared_among(grad, count) if self.reduction == "mean" else grad


def _not_probabilities(rows: Array, axis: int) -> str | None:
    sums = rows.sum(axis, dtype=np.float64)
    if np.count_nonzero(wrong := np.abs(sums - 1) > TOLERANCE):
        return f"a row sums to {sums[wrong].flat[0]:.4g}, not to 1"
    return f"{rows.min():.4g} is negative" if np.count_nonzero(rows < 0) else None


class CrossEntropy(ClassLoss, built_in=True):
    name, latex = "cross_entropy", r"\operatorname{CE}(#1, #2)"
    operands = ("probabilities", "target")
    samples = [
        Sample(Probabilities((2, 3)), [2, 0]),
        Sample(Probabilities((2, 3)), Probabilities((2, 3)), reduction="sum"),
        Sample(Probabilities((2, 2, 3)), [[0, 1], [2, 2]], reduction="none"),
    ]
    USE_LOGITS = "For raw scores, as in PyTorch, use softmax_cross_entropy(logits, target)."

    def kernel(self, p: Array, target: Array, out: Array) -> None:
        if problem := _not_probabilities(p, self.axis):
            raise GraphError(f"cross_entropy takes probabilities, but {problem}. {self.USE_LOGITS}")
        self.write_loss(np.log(p), target, out)

    def backward(self, grad: Tensor, output: Tensor, p: Tensor, target: Tensor) -> Gradients:
        grad, t = self.per_class(grad, p), self.target_rows(p, target)
        return (
            lambda: -(t / where((t == 0) & (p == 0), 1, p)) * grad,
            lambda: -log(p) * grad if target.ndim == p.ndim else None,
        )


class SoftmaxCrossEntropy(ClassLoss, built_in=True):
    name, latex = "softmax_cross_entropy", r"\operatorname{CE}(\operatorname{softmax}(#1), #2)"
    operands = ("logits", "target")
    samples = [
        Sample((2, 3), [2, 0]),
        Sample((2, 3), Probabilities((2, 3)), reduction="sum"),
        Sample((2, 3, 2), [[0, 1], [2, 2]], reduction="none", axis=1),
        Sample((3, 2), [2, 0], axis=0),
        Sample((3,), 1),
    ]

    def kernel(self, logits: Array, target: Array, out: Array) -> None:
        log_p = np.empty_like(logits)
        LogSoftmax(self.axis).kernel(logits, out=log_p)
        self.write_loss(log_p, target, out)

    def backward(self, grad: Tensor, output: Tensor, logits: Tensor, target: Tensor) -> Gradients:
        grad, has_rows = self.per_class(grad, logits), target.ndim == logits.ndim

        def for_logits() -> Tensor:
            p, t = softmax(logits, self.axis), self.target_rows(logits, target)
            return ((p * t.sum(self.axis, keepdims=True) if has_rows else p) - t) * grad

        return for_logits, lambda: -log_softmax(logits, self.axis) * grad if has_rows else None

    def flops(self, output: Tensor, logits: Tensor, target: Tensor) -> int:
        return int(5 * logits.size)


TAKE_LOGITS = ("softmax_cross_entropy", "binary_cross_entropy_with_logits")


def refuse_probabilities(made_by: str | None, loss: str) -> None:
    if made_by in ("softmax", "sigmoid"):
        raise GraphError(
            f"{loss} takes raw scores and squashes them itself, but these come straight from "
            f"{made_by}. Pass the logits. For rows of probabilities there is cross_entropy."
        )


def squashed_by(logits: Any) -> str | None:
    while isinstance(logits, Tensor) and logits.op is not None and logits.op.is_view:
        logits = logits.inputs[0]
    return getattr(logits, "squashed_by", None)


@public(CrossEntropy)
def cross_entropy(
    probabilities: Any, target: Any, reduction: str = "mean", axis: int = -1
) -> Tensor:
    """-Σ t ln p. It takes probabilities, where PyTorch's takes logits, and it never clips.

    The target holds class labels, or rows of probabilities.

    >>> round(float(al.cross_entropy([[0.5, 0.5]], [1])), 4)
    0.6931
    """
    return CrossEntropy(reduction, axis)(probabilities, target)


@public(SoftmaxCrossEntropy)
def softmax_cross_entropy(
    logits: Any,
    target: Any,
    reduction: str = "mean",
    axis: int = -1,
    *,
    weight: Any = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """cross_entropy(softmax(logits), target) in one stable step, with gradient p - t.

    `weight` has a number for each class, and makes the mean a weighted one. Labels that equal
    `ignore_index` are left out. `label_smoothing` spreads that share of t over all classes.

    >>> float(al.softmax_cross_entropy([[-431.0, 279.0, 427.0]], [0]))
    858.0
    """
    refuse_probabilities(squashed_by(logits), "softmax_cross_entropy")
    op = SoftmaxCrossEntropy(reduction, axis)
    if weight is None and ignore_index is None and not label_smoothing:
        return op(logits, target)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing lies between 0 and 1, but is {label_smoothing}")
    logits, target = as_tensor(logits), as_tensor(target)
    logits = cast(logits, common_dtype([logits], "f"))
    classes = logits.shape[normalize_axis(axis, logits.ndim)]
    weight = None if weight is None else cast(as_tensor(weight), logits.dtype)
    if weight is not None and not same_shape(weight.shape, (classes,)):
        raise ShapeError(f"weight needs a number for each of {classes} classes, not {weight.shape}")
    if target.ndim < logits.ndim:
        return _with_labels(op, logits, target, weight, ignore_index, label_smoothing)
    if ignore_index is not None:
        raise ShapeError("ignore_index is for a target of class labels, not of probabilities")
    op.infer_shape(logits, target)
    rows = (1 - label_smoothing) * cast(target, logits.dtype) + label_smoothing / classes
    if weight is None:
        return op(logits, rows)
    losses: Tensor = op.reduce(_weighted_sum(logits, rows, weight, axis))
    return losses


def _weighted_sum(logits: Tensor, t: Any, weight: Tensor | None, axis: int) -> Tensor:
    """-Σ weight·t·ln p, over the classes."""
    if weight is not None:
        t = t * weight.reshape([-1 if i == axis % logits.ndim else 1 for i in range(logits.ndim)])
    return -MultiplyNoNan()(log_softmax(logits, axis), t).sum(axis)


def _with_labels(
    op: ClassLoss, logits: Tensor, labels: Tensor, weight: Any, ignored: Any, smoothing: float
) -> Tensor:
    counts = None if ignored is None else labels != ignored
    labels = labels if counts is None else where(counts, labels, 0)
    losses, shares = SoftmaxCrossEntropy("none", op.axis)(logits, labels), counts
    if weight is not None:
        shares = weight[cast(labels, INT64)]
        losses, shares = losses * shares, shares if counts is None else mask(shares, counts)
    if smoothing:
        spread = _weighted_sum(logits, smoothing / logits.shape[op.axis], weight, op.axis)
        losses = (1 - smoothing) * losses + spread
    losses = losses if counts is None else mask(losses, counts)
    divisor = shares if op.reduction == "mean" else None
    result: Tensor = op.reduce(losses) if divisor is None else losses.sum() / divisor.sum()
    return result
