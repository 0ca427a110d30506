"""Passes that run before the backward pass is built, so that the gradient gains too."""

from __future__ import annotations

import functools

from autograd_lab.compiler.computation import Computation, Uses, rewrite
from autograd_lab.core.context import Setting
from autograd_lab.core.dims import normalize_axes
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.activations import Relu
from autograd_lab.ops.creation import Copy
from autograd_lab.ops.losses import CrossEntropy, SoftmaxCrossEntropy
from autograd_lab.ops.probabilities import Softmax
from autograd_lab.ops.shapes import Reshape, Transpose
from autograd_lab.ops.windows import WindowMax, Windows


def fuse_softmax_and_cross_entropy(computation: Computation) -> Computation:
    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        match node.op, node.inputs:
            case CrossEntropy() as loss, (p, target) if type(p.op) is Softmax:
                if normalize_axes(p.op.axis, p.ndim) == normalize_axes(loss.axis, p.ndim):
                    return SoftmaxCrossEntropy(loss.reduction, loss.axis)(p.inputs[0], target)
        return None

    reason = "Together they cannot underflow, and their gradient is simply p - t."
    return rewrite(computation, rule, "fuse softmax and cross-entropy", reason)


def pool_before_relu(computation: Computation) -> Computation:
    if not any(isinstance(node.op, WindowMax) for node in computation.order):
        return computation

    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        if not isinstance(node.op, WindowMax):
            return None
        moves: list[Op] = [node.op]
        x = node.inputs[0]
        while x.op and type(x.op) in (Windows, Copy, Transpose, Reshape) and uses[x] == 1:
            moves.append(x.op)
            x = x.inputs[0]
        if not isinstance(x.op, Relu) or uses[x] > 1:
            return None
        pooled = functools.reduce(lambda tensor, op: op(tensor), reversed(moves), x.inputs[0])
        with Setting(site=x.site):
            return x.op(pooled)

    reason = "ReLU keeps the order of its inputs, so it can wait until pooling has left fewer."
    return rewrite(computation, rule, "pool before ReLU", reason)
