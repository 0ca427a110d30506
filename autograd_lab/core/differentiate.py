"""The two ways to ask for gradients: `tensor.backward()` and `al.gradients`."""

from __future__ import annotations

import math
import weakref
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any, overload

import numpy as np

from autograd_lab.core.backprop import Term, backpropagate
from autograd_lab.core.chain_rule import on_behalf_of
from autograd_lab.core.context import Setting, context, quote
from autograd_lab.core.dims import is_same_size, same_shape
from autograd_lab.core.guards import route
from autograd_lab.core.interrupts import in_full
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.paths import check_zero_is_meant, leads_back_to, nothing_to_differentiate
from autograd_lab.core.primitives import Identity, OnesLike, ZerosLike
from autograd_lab.core.promotion import as_tensor, cast
from autograd_lab.core.registry import registered
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, ShapeError

SWEEPS_KEPT = 8


@registered
def backward(output: Tensor, grad: Any) -> None:
    output.value  # noqa: B018 - raises, with the reason, if there is none
    if not output.requires_grad:
        raise nothing_to_differentiate(output)
    order = topological_order([output], attrgetter("_requires_grad"))
    live = [node for node in order if not node.dead]
    if output._grad is None:
        _refuse_spent_history(live)
    with Setting(recording=False, branches=(), site=context.site):
        found = backpropagate({output: seed_for(output, grad)}, live)
    if len(found) < len(live):
        live = [*filter((found.keys() | leads_back_to(output)).__contains__, live)]
    new = []
    for node in live:
        # What only an untaken branch uses had no effect, so its gradient is zero.
        gradient: Any = found[node].array if node in found else np.zeros(node.shape, node.dtype)
        adds_up = node.op is None and node._grad is not None
        new.append((np.asarray(node._grad + gradient, order="C") if adds_up else gradient, adds_up))

    swept = (list(map(weakref.ref, live)),)  # by which `check_gradient` finds a tensor's users

    def store() -> None:
        for node, (gradient, is_own) in zip(live, new):
            node._grad, node._grad_is_shared = gradient, not is_own
            node._sweeps = (*node._sweeps[-SWEEPS_KEPT:], *swept) if is_own else swept

    in_full(store)


def _refuse_spent_history(order: list[Tensor]) -> None:
    """A new loss must not reach back into an earlier step, whose weights have moved on since."""
    for node in order:
        if node._grad is None:  # no backward pass has been through it
            continue
        for leaf, then in zip(node.inputs, node.seen):
            if leaf._requires_grad and leaf.op is None and leaf.array is not then:
                raise GraphError(
                    f"this loss reaches back to {node.describe()}, which an earlier backward went "
                    f"through before {leaf.describe()} was updated. Cut off what you carry from "
                    f"step to step, as in `h = h.detach()`.{quote(node.site.line)}"
                )


@overload
def gradients(y: Tensor, xs: Tensor, grad: Any = None) -> Tensor: ...
@overload
def gradients(y: Tensor, xs: Sequence[Tensor], grad: Any = None) -> list[Tensor]: ...
def gradients(y: Tensor, xs: Tensor | Sequence[Tensor], grad: Any = None) -> Tensor | list[Tensor]:
    """The gradients of `y` as tensors, which can be differentiated again. `.grad` is left alone.

    A non-scalar `y` needs `grad`, the gradient that arrives at it.

    >>> x = al.tensor(2.0)
    >>> (slope,) = al.gradients(x**3, [x])
    >>> (curvature,) = al.gradients(slope, [x])
    >>> float(slope), float(curvature)
    (12.0, 12.0)
    """
    if isinstance(xs, Tensor):
        return gradients(y, [xs], grad)[0]
    return gradients_of(y, list(xs), grad, unused_is_zero=False)


def gradients_of(y: Tensor, xs: list[Tensor], grad: Any, unused_is_zero: bool) -> list[Tensor]:
    for tensor in (y, *xs):
        if not isinstance(tensor, Tensor):
            raise GraphError(f"gradients are taken of tensors, not of {type(tensor).__name__}")
        if tensor.dtype.kind != "f":
            raise GraphError(f"{tensor.describe()} holds {tensor.dtype}, so it has no gradient")
    found = sweep(y, xs, grad)
    results = []
    for x in xs:
        if x not in found:
            check_zero_is_meant(y, x, unused_is_zero)
        with on_behalf_of(x):
            results.append(found[x] if x in found else ZerosLike()(x))
    return results


def sweep(
    y: Tensor, xs: Collection[Tensor], grad: Any = None, log: list[Term] | None = None
) -> dict[Tensor, Tensor]:
    """Backpropagate along the paths from `xs` to `y`, and nowhere else."""
    return sweep_all({y: seed_for(y, grad)}, xs, log)


def sweep_all(
    seeds: dict[Tensor, Tensor], xs: Collection[Tensor], log: list[Term] | None = None
) -> dict[Tensor, Tensor]:
    """The same from several outputs, each with the gradient that arrives at it."""
    oldest = min((x.serial for x in xs), default=math.inf)
    on_path = set(xs)
    order = []
    for node in topological_order(seeds, lambda node: node.serial >= oldest):
        if node.dead and not context.recording:  # snapshots lie on no branch, so none can merge
            continue
        if node in on_path or (node.passes_gradient and not on_path.isdisjoint(node.inputs)):
            on_path.add(node)
            order.append(node)
    with Setting(site=context.site, in_rule=True):
        return backpropagate(seeds, order, log)


def seed_for(output: Tensor, grad: Any) -> Tensor:
    if grad is None and not is_same_size(output.size, 1):
        raise ShapeError(
            f"{output.describe()} is not a scalar, so it has no single gradient. Reduce it with "
            ".sum() or .mean(), or pass `grad`, the gradient that arrives at it."
        )
    with on_behalf_of(output):
        if grad is None:
            return OnesLike()(output)
        seed = cast(as_tensor(grad), output.dtype)
        if not same_shape(seed.shape, output.shape):
            raise ShapeError(f"`grad` has shape {seed.shape}, but belongs to {output.describe()}")
        seed = Identity()(seed)
        return route(seed, output.guard) if context.recording else seed
