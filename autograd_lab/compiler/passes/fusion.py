"""Fusion. It runs before the backward pass is built, so the gradient is fused too."""

from __future__ import annotations

from autograd_lab.compiler.computation import Computation, Uses, rewrite
from autograd_lab.core.dims import normalize_axes
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.losses import CrossEntropy, SoftmaxCrossEntropy
from autograd_lab.ops.probabilities import Softmax


def fuse_softmax_and_cross_entropy(computation: Computation) -> Computation:
    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        match node.op, node.inputs:
            case CrossEntropy() as loss, (p, target) if type(p.op) is Softmax:
                if normalize_axes(p.op.axis, p.ndim) == normalize_axes(loss.axis, p.ndim):
                    return SoftmaxCrossEntropy(loss.reduction, loss.axis)(p.inputs[0], target)
        return None

    reason = "Together they cannot underflow, and their gradient is simply p - t."
    return rewrite(computation, rule, "fuse softmax and cross-entropy", reason)
