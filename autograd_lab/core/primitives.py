"""The few ops that differentiation itself needs. All the others are in `ops/`."""

from __future__ import annotations

from autograd_lab.core.arrays import Array
from autograd_lab.core.op import Gradients, Op
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor


class View(Op, built_in=True):
    """An op that moves no data."""

    least_kind = None


class Identity(View, built_in=True):
    name, latex = "identity", "#1"
    samples = [Sample((2, 3))]

    def view(self, x: Array) -> Array:
        return x

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad


class StopGradient(Identity, built_in=True):
    name, latex, blocks_gradient = "stop_gradient", r"\operatorname{stop}(#1)", True


class ZerosLike(Op, built_in=True):
    name, latex, least_kind = "zeros_like", "0", None
    elementwise = in_place = blocks_gradient = True
    samples = [Sample((2, 3)), Sample(()), Sample((0, 3))]
    fill = 0

    def kernel(self, x: Array, out: Array) -> None:
        out.fill(self.fill)

    def flops(self, output: Tensor, x: Tensor) -> int:
        return 0


class OnesLike(ZerosLike, built_in=True):
    name, latex = "ones_like", "1"
    fill = 1
