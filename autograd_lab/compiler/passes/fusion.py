"""Passes that run before the backward pass is built, so that the gradient gains too."""

from __future__ import annotations

from autograd_lab.compiler.pipeline import rule_pass
from autograd_lab.core.context import Setting
from autograd_lab.core.dims import normalize_axes
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Step
from autograd_lab.ir.rewriting import Rewriter
from autograd_lab.ops.activations import Relu
from autograd_lab.ops.creation import Copy
from autograd_lab.ops.losses import CrossEntropy, SoftmaxCrossEntropy
from autograd_lab.ops.probabilities import Softmax
from autograd_lab.ops.shapes import Reshape, Transpose
from autograd_lab.ops.windows import WindowMax, Windows


@rule_pass(
    "fuse softmax and cross-entropy",
    "Together they cannot underflow, and their gradient is simply p - t.",
    only=CrossEntropy,
)
def fuse_softmax_and_cross_entropy(step: Step, before: Rewriter) -> Tensor | None:
    loss, (p, target) = step.op, step.inputs
    assert isinstance(loss, CrossEntropy)
    if (softmax := before.made_by(p)) and type(softmax.op) is Softmax:
        if normalize_axes(softmax.op.axis, p.ndim) == normalize_axes(loss.axis, p.ndim):
            return SoftmaxCrossEntropy(loss.reduction, loss.axis)(softmax.inputs[0], target)
    return None


@rule_pass(
    "pool before ReLU",
    "ReLU keeps the order of its inputs, so it can wait until pooling has left fewer.",
    only=WindowMax,
)
def pool_before_relu(step: Step, before: Rewriter) -> Tensor | None:
    moves = [step.op]
    while (made := before.made_by(step.inputs[0])) and before.uses(made.output) == 1:
        if isinstance(made.op, Relu):
            pooled = made.inputs[0]
            for move in reversed(moves):
                pooled = move(pooled)
            with Setting(site=made.site):
                return Relu()(pooled)
        if type(made.op) not in (Windows, Copy, Transpose, Reshape):
            break
        moves.append((step := made).op)
    return None
