"""Branches inside a graph. A switch kills one side, and whatever uses a dead tensor is dead."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Setting, context
from autograd_lab.core.dims import Shape, same_shape
from autograd_lab.core.op import Gradients, Op
from autograd_lab.core.primitives import View, ZerosLike
from autograd_lab.core.tensor import Guard, Tensor
from autograd_lab.errors import GraphError, ShapeError


@dataclass(eq=False, repr=False)
class Switch(View, built_in=True):
    """One output of a switch: the data itself, alive only if the predicate equals `side`."""

    side: bool = True
    name, latex, operands = "switch", r"\operatorname{switch}(#1, #2)", ("data", "predicate")

    def infer_shape(self, data: Tensor, predicate: Tensor) -> Shape:
        if predicate.dtype.kind != "b":
            raise ShapeError(f"the predicate holds {predicate.dtype}, not booleans. Compare it.")
        if predicate.size != 1:
            raise ShapeError(
                "the predicate must have one element, since it routes the whole batch. "
                "Reduce it to one, or choose per element with al.where."
            )
        return data.shape

    def infer_guard(self, data: Tensor, predicate: Tensor) -> Guard:
        return data.guard | predicate.guard | {(predicate, self.side)}

    def view(self, data: Array, predicate: Array) -> Array:
        return data

    def evaluate(self, inputs: Any, arrays: Any) -> Any:
        self.infer_shape(*inputs)
        return arrays[0] if arrays[1].item() == self.side else None

    def backward(self, grad: Tensor, output: Tensor, data: Tensor, predicate: Tensor) -> Gradients:
        return grad, None  # `move_to_branch` merges it with zeros for the other side


class Merge(Op, built_in=True):
    name, latex = "merge", r"\operatorname{merge}(#*)"
    operands: tuple[str, ...] | None = None
    least_kind = "b"

    def infer_shape(self, *parts: Tensor) -> Shape:
        shapes = [part.shape for part in parts if part.has_shape] or [parts[0].shape]
        if not all(same_shape(shape, shapes[0]) for shape in shapes):
            raise ShapeError("all branches must give the same shape")
        return shapes[0]

    def infer_guard(self, *parts: Tensor) -> Guard:
        common = frozenset.intersection(*(part.guard for part in parts))
        if common and all(part.guard == common for part in parts):
            raise GraphError(
                "merge needs exactly one live input, but all of its inputs lie on the same side "
                "of a switch, so they are all live or all dead"
            )
        return common

    def kernel(self, *parts: Array | None, out: Array) -> None:
        live = [part for part in parts if part is not None]
        if len(live) != 1:
            raise GraphError(
                f"merge needs exactly one live input, but {len(live) or 'none'} of its "
                f"{len(parts)} are live. Its inputs must come from opposite sides of a switch."
            )
        out[...] = live[0]

    def backward(self, grad: Tensor, output: Tensor, *parts: Tensor) -> Gradients:
        return [grad] * len(parts)  # `move_to_branch` switches each onto its own side

    def flops(self, output: Tensor, *parts: Tensor) -> int:
        return 0


class OrElse(Merge, built_in=True):
    """A value where it is alive, and a default where it is not."""

    name, latex, operands = "or_else", r"\operatorname{or\_else}(#1, #2)", ("value", "default")

    def infer_guard(self, *parts: Tensor) -> Guard:
        return parts[1].guard

    def kernel(self, *parts: Array | None, out: Array) -> None:
        value, default = parts
        out[...] = default if value is None else value

    def backward(self, grad: Tensor, output: Tensor, *parts: Tensor) -> Gradients:
        return grad, None  # the default is never something that trains


class Alive(Merge, built_in=True):
    """A program's result that lies on a branch. If that is not taken, there is nothing to give."""

    name, latex = "alive", "#1"

    def infer_guard(self, *parts: Tensor) -> Guard:
        return frozenset()

    def kernel(self, *parts: Array | None, out: Array) -> None:
        if parts[0] is None:
            raise GraphError(
                "the result is dead: it lies on the branch that was not taken. "
                "Join both branches with al.merge."
            )
        out[...] = parts[0]


def outermost_first(guard: Guard) -> list[tuple[Tensor, bool]]:
    """In this order, an inner predicate is reached only where it has been computed."""
    return sorted(guard, key=lambda pair: (len(pair[0].guard), pair[0].serial, pair[1]))


def route(tensor: Tensor, guard: Guard) -> Tensor:
    """Switch a tensor onto every branch of `guard` that it is not on yet."""
    for predicate, side in outermost_first(guard - tensor.guard):
        with Setting(branches=()):
            tensor = Switch(side)(tensor, predicate)
    return tensor


def move_to_branch(gradient: Tensor, of: Tensor) -> Tensor:
    """A gradient must be alive exactly where its tensor is, and zero where it was not used."""
    if gradient.guard - of.guard:
        gradient = OrElse()(gradient, ZerosLike()(of))
    gradient = route(gradient, of.guard)
    if gradient.dead and of.array is not None and not context.branches:
        raise GraphError("a switch's predicate has changed since the forward pass. Run it again.")
    return gradient
