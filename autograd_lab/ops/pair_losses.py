"""Losses that compare each element of a prediction with one of its target, with no broadcasting."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import same_shape
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.promotion import cast
from autograd_lab.core.samples import Probabilities, Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import LabelError, ShapeError
from autograd_lab.ops.activations import softplus
from autograd_lab.ops.arithmetic import MultiplyNoNan, square
from autograd_lab.ops.losses import Loss, refuse_probabilities, squashed_by
from autograd_lab.ops.selection import clip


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


class L1Loss(PairLoss, built_in=True):
    name, latex = "l1_loss", r"\operatorname{MAE}(#1, #2)"
    operands, samples = MseLoss.operands, MseLoss.samples

    def per_element(self, prediction: Tensor, target: Tensor) -> Tensor:
        return abs(prediction - target)


@dataclass(eq=False, repr=False)
class HuberLoss(PairLoss, built_in=True):
    delta: float = 1.0
    name, latex, operands = "huber_loss", r"\operatorname{Huber}(#1, #2)", MseLoss.operands
    samples = [*MseLoss.samples, Sample((2, 3), (2, 3), delta=0.5, reduction="sum")]

    def per_element(self, prediction: Tensor, target: Tensor) -> Tensor:
        if not self.delta > 0:
            raise ValueError(f"delta must be above 0, but is {self.delta}")
        error = prediction - target
        slope = clip(error, -self.delta, self.delta)
        return slope * (error - slope / 2)


class UnitInterval(Op, built_in=True):
    """A copy of binary targets, once it is certain that each lies between 0 and 1."""

    name, latex, least_kind = "binary_target", "#1", None
    samples = [Sample(Probabilities((2, 3)))]

    def kernel(self, target: Array, out: Array) -> None:
        at = target.item
        if target.size and not 0 <= at(target.argmin()) <= at(target.argmax()) <= 1:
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


@public(BinaryCrossEntropyWithLogits)
def binary_cross_entropy_with_logits(logits: Any, target: Any, reduction: str = "mean") -> Tensor:
    """-t ln σ(z) - (1 - t) ln(1 - σ(z)) in a stable form, with gradient σ(z) - t.

    >>> float(al.binary_cross_entropy_with_logits([-500.0], [1]))
    500.0
    """
    refuse_probabilities(squashed_by(logits), "binary_cross_entropy_with_logits")
    return BinaryCrossEntropyWithLogits(reduction)(logits, target)


@public(MseLoss)
def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The mean of (prediction - target)², with gradient 2(prediction - target)/n.

    >>> float(al.mse_loss([1.0, 2.0], [1.0, 4.0]))
    2.0
    """
    return MseLoss(reduction)(prediction, target)


@public(L1Loss)
def l1_loss(prediction: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The mean of |prediction - target|, with gradient sign(prediction - target)/n.

    >>> float(al.l1_loss([1.0, 2.0], [1.0, 5.0]))
    1.5
    """
    return L1Loss(reduction)(prediction, target)


@public(HuberLoss)
def huber_loss(prediction: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond, so outliers pull less.

    >>> al.huber_loss([0.5, 3.0], [0.0, 0.0], "none").tolist()
    [0.125, 2.5]
    """
    return HuberLoss(reduction, delta)(prediction, target)
