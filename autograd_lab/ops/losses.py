"""Losses. None of them broadcasts a prediction against its target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Shape, normalize_axis, same_shape, size_of
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.promotion import cast
from autograd_lab.core.samples import Probabilities, Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, LabelError, ShapeError
from autograd_lab.ops.activations import softplus
from autograd_lab.ops.arithmetic import MultiplyNoNan, square
from autograd_lab.ops.creation import checked_labels, one_hot
from autograd_lab.ops.elementary import log
from autograd_lab.ops.probabilities import LogSoftmax, log_softmax, softmax
from autograd_lab.ops.reductions import shared_among
from autograd_lab.ops.selection import where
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
        if size_of(samples) == 0 and self.reduction == "mean":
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
        count = size_of(self.per_sample_shape(scores))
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


class PairLoss(Composite, Loss, built_in=True):
    """A loss that compares each element of a prediction with one of the target."""

    uncast = (1,)
    per_element: Any

    def expand(self, prediction: Tensor, target: Tensor) -> Tensor:
        if not same_shape(prediction.shape, target.shape):
            raise ShapeError(
                "the prediction and the target must have the same shape, or every prediction "
                "would be compared with every target. Reshape one of them."
            )
        if prediction.size == 0 and self.reduction == "mean":
            raise ShapeError("an empty batch has no mean loss")
        losses: Tensor = self.reduce(self.per_element(prediction, target))
        return losses


class MseLoss(PairLoss, built_in=True):
    name, latex, operands = "mse_loss", r"\operatorname{MSE}(#1, #2)", ("prediction", "target")
    samples = [Sample((2, 3), (2, 3)), Sample((2,), (2,), reduction="none")]

    def per_element(self, prediction: Tensor, target: Tensor) -> Tensor:
        return square(prediction - target)


class UnitInterval(Op, built_in=True):
    """A copy of binary targets, once it is certain that each lies between 0 and 1."""

    name, latex, least_kind = "binary_target", "#1", None
    samples = [Sample(Probabilities((2, 3)))]

    def kernel(self, target: Array, out: Array) -> None:
        if (
            target.size
            and not 0 <= target.item(target.argmin()) <= target.item(target.argmax()) <= 1
        ):
            label = target[~((target >= 0) & (target <= 1))].flat[0]
            raise LabelError(
                f"a binary target lies between 0 and 1, and the label {label} does not"
            )
        out[...] = target

    def backward(self, grad: Tensor, output: Tensor, target: Tensor) -> Gradients:
        return grad


class BinaryCrossEntropyWithLogits(PairLoss, built_in=True):
    name, latex = "binary_cross_entropy_with_logits", r"\operatorname{BCE}(\sigma(#1), #2)"
    operands = ("logits", "target")
    samples = [Sample((2, 3), Probabilities((2, 3))), Sample((2,), [1, 0], reduction="sum")]

    def per_element(self, logits: Tensor, target: Tensor) -> Tensor:
        t = UnitInterval()(target)
        # Both forms equal ln(1 + eᶻ) - tz. Flipping the positive z keeps tiny losses accurate.
        positive = cast(logits > 0, logits.dtype)
        linear = MultiplyNoNan()(logits, positive - t)
        return softplus(logits * (1 - 2 * positive)) + linear


TAKE_LOGITS = ("softmax_cross_entropy", "binary_cross_entropy_with_logits")


def refuse_probabilities(made_by: str | None, loss: str) -> None:
    if made_by in ("softmax", "sigmoid"):
        raise GraphError(
            f"{loss} takes raw scores and squashes them itself, but these come straight from "
            f"{made_by}. Pass the logits. For rows of probabilities there is cross_entropy."
        )


def _squashed_by(logits: Any) -> str | None:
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
    logits: Any, target: Any, reduction: str = "mean", axis: int = -1
) -> Tensor:
    """cross_entropy(softmax(logits), target) in one stable step, with gradient p - t.

    >>> float(al.softmax_cross_entropy([[-431.0, 279.0, 427.0]], [0]))
    858.0
    """
    refuse_probabilities(_squashed_by(logits), "softmax_cross_entropy")
    return SoftmaxCrossEntropy(reduction, axis)(logits, target)


@public(BinaryCrossEntropyWithLogits)
def binary_cross_entropy_with_logits(logits: Any, target: Any, reduction: str = "mean") -> Tensor:
    """-t ln σ(z) - (1 - t) ln(1 - σ(z)) in a stable form, with gradient σ(z) - t.

    >>> float(al.binary_cross_entropy_with_logits([-500.0], [1]))
    500.0
    """
    refuse_probabilities(_squashed_by(logits), "binary_cross_entropy_with_logits")
    return BinaryCrossEntropyWithLogits(reduction)(logits, target)


@public(MseLoss)
def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The mean of (prediction - target)², with gradient 2(prediction - target)/n.

    >>> float(al.mse_loss([1.0, 2.0], [1.0, 4.0]))
    2.0
    """
    return MseLoss(reduction)(prediction, target)
