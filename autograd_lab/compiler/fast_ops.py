"""Ops that only passes make. The backward pass exists by then, so they need no gradient rules."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from autograd_lab.core.arrays import Array, DType
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.creation import OneHot, checked_labels
from autograd_lab.ops.linear_algebra import MatMul
from autograd_lab.ops.losses import SoftmaxCrossEntropy
from autograd_lab.ops.probabilities import Softmax
from autograd_lab.ops.selection import Sign
from autograd_lab.ops.shapes import View


class Pack(Op):
    """Its inputs end to end. The memory plan has them written there, so nothing is left to run."""

    name, latex, operands, least_kind = "pack", r"\operatorname{pack}(#*)", None, None

    def infer_shape(self, *parts: Tensor) -> Shape:
        return (sum(part.size for part in parts),)

    def kernel(self, *parts: Array, out: Array) -> None:
        np.concatenate(parts, axis=None, out=out)

    def flops(self, output: Tensor, *parts: Tensor) -> int:
        return 0


class Dot(MatMul):
    """A product of vectors or matrices. `dot` starts faster than `matmul`."""

    name = "dot"
    kernel = staticmethod(np.ndarray.dot)  # type: ignore[assignment]


@dataclass(eq=False, repr=False)
class Bits(View):
    """The same memory, read as another dtype of the same width."""

    dtype: str
    name, latex = "bits", "#1"

    def infer_dtype(self, x: Tensor) -> DType:
        return np.dtype(self.dtype)

    def view(self, x: Array) -> Array:
        return x.view(self.dtype)


class IsNonzero(Sign):
    """1 or 0, from unsigned integers."""

    name, latex, least_kind = "is_nonzero", r"[#1 \ne 0]", None


class IdentityRows(Op):
    """One-hot rows, looked up in an identity matrix."""

    name, latex, operands, least_kind = "one_hot_rows", OneHot.latex, ("labels", "identity"), None

    def infer_shape(self, labels: Tensor, identity: Tensor) -> Shape:
        return labels.shape + identity.shape[1:]

    def infer_dtype(self, labels: Tensor, identity: Tensor) -> DType:
        return identity.dtype

    def kernel(self, labels: Array, identity: Array, out: Array) -> None:
        identity.take(checked_labels(labels, len(identity)), 0, out, "clip")

    def flops(self, output: Tensor, labels: Tensor, identity: Tensor) -> int:
        return 0


class RowSoftmax(Op):
    """Softmax over rows. Finding each row's maximum is slow, so it is done only when needed."""

    name, latex, operands = "row_softmax", Softmax.latex, ("x", "ones")

    def infer_shape(self, x: Tensor, ones: Tensor) -> Shape:
        return x.shape

    def kernel(self, x: Array, ones: Array, out: Array) -> None:
        sums = np.exp(x, out).dot(ones)
        if sums.item(sums.argmin()) > 1e-15 and sums.item(sums.argmax()) < 1e30:
            np.divide(out, sums, out)
        else:
            Softmax().kernel(x, out=out)

    def flops(self, output: Tensor, x: Tensor, ones: Tensor) -> int:
        return int(3 * x.size)


@dataclass(eq=False, repr=False)
class PickedLoss(Op):
    """The cross-entropy, from each row's probability for its label, unless one is too small."""

    reduction: str
    name, latex = "label_loss", r"\operatorname{CE}(#1)"
    operands, least_kind = ("picked", "weights", "logits", "labels"), None

    def infer_shape(self, *_: Tensor) -> Shape:
        return ()

    def kernel(
        self, picked: Array, weights: Array, logits: Array, labels: Array, out: Array
    ) -> None:
        if picked.item(picked.argmin()) > 1e-20:
            np.log(picked).dot(weights, out)
        else:
            SoftmaxCrossEntropy(self.reduction).kernel(logits, labels, out=out)

    def flops(self, output: Tensor, picked: Tensor, *_: Tensor) -> int:
        return int(3 * picked.size)
