"""Ops with several outputs, such as a loop.

Such an op makes one hidden node, its *bundle*, and each output is picked out of that. So the
reverse sweep still sees one gradient for each node, and calls the op's rule once for all outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.apply import apply
from autograd_lab.core.arrays import FLOAT64, DType
from autograd_lab.core.context import Setting, context
from autograd_lab.core.dims import Shape
from autograd_lab.core.leaves import Variable
from autograd_lab.core.op import Gradients, Op
from autograd_lab.core.primitives import StopGradient
from autograd_lab.core.tensor import Tensor

Kind = tuple[Shape, DType]


class Arrays(tuple[Any, ...]):
    """What a bundle has in place of one array."""

    shape, dtype = (), FLOAT64


class MultiOp(Op, built_in=True):
    """Its kernel gets a tuple of arrays as `out`, and a call returns a tuple of tensors."""

    operands, least_kind = None, None
    infer_outputs: Callable[..., Sequence[Kind]]  # infer_outputs(*inputs)
    output_count: int

    def backward_all(
        self, grads: Mapping[int, Tensor], node: Tensor, inputs: Sequence[Tensor], wanted: set[int]
    ) -> Mapping[int, Tensor]:
        """The gradients of the wanted inputs, from those of some outputs. All go by position."""
        raise NotImplementedError

    def inputs_behind(self) -> Sequence[Set[int]]:
        """For each output, the positions of the inputs that its gradient goes back to."""
        raise NotImplementedError

    def __call__(self, *operands: Any) -> tuple[Tensor, ...]:  # type: ignore[override]
        with Setting(recording=True):
            outputs = outputs_of(apply(self, *operands))
        if context.recording:
            return outputs
        return tuple(
            StopGradient()(x) if x.array is None else Variable(x.shape, x.dtype, x.array)
            for x in outputs
        )

    def infer_shape(self, *inputs: Tensor) -> Shape:
        return ()

    def infer_dtype(self, *inputs: Tensor) -> DType:
        return FLOAT64

    def evaluate(self, inputs: Sequence[Tensor], arrays: Sequence[Any]) -> Any:
        out = Arrays(np.empty(*kind) for kind in self.infer_outputs(*inputs))
        self.kernel(*arrays, out=out)
        return out


@dataclass(eq=False, repr=False)
class Pick(Op, built_in=True, listed=False):
    """One output of a bundle."""

    position: int
    name: str = "pick"  # that of the bundle's op

    def backward(self, grad: Tensor, output: Tensor, bundle: Tensor) -> Gradients:
        return Cotangents({self.position: grad}, bundle)


class Cotangents(Tensor):
    """A bundle's gradient: those of its outputs, by position."""

    def __init__(self, parts: dict[int, Tensor], like: Tensor) -> None:
        super().__init__((), FLOAT64)
        self.parts, self.guard = parts, like.guard

    def __add__(self, other: Any) -> Cotangents:
        shared = {i: self.parts[i] + other.parts[i] for i in other.parts if i in self.parts}
        return Cotangents(self.parts | other.parts | shared, self)


def gradient_inputs(node: Tensor) -> Sequence[Tensor]:
    """The tensors that a node's gradient goes back to. Each output of a bundle has its own."""
    if isinstance(node.op, Pick) and isinstance(op := (bundle := node.inputs[0]).op, MultiOp):
        return [bundle.inputs[i] for i in op.inputs_behind()[node.op.position]]
    return node.inputs if node.passes_gradient else ()


def is_bundle(node: Tensor) -> bool:
    return isinstance(node.op, MultiOp)


def outputs_of(bundle: Tensor) -> tuple[Tensor, ...]:
    assert isinstance(bundle.op, MultiOp)
    if bundle.picked:
        return bundle.picked
    outputs, behind = [], bundle.op.inputs_behind()
    for position, (shape, dtype) in enumerate(bundle.op.infer_outputs(*bundle.inputs)):
        x = Tensor(shape, dtype, None if bundle.array is None else bundle.array[position])
        x.op, x.inputs, x.site = Pick(position, bundle.op.name), (bundle,), bundle.site
        x.guard, x.dead = bundle.guard, bundle.dead
        x._requires_grad = any(bundle.inputs[i]._requires_grad for i in behind[position])
        outputs.append(x)
    return tuple(outputs)
