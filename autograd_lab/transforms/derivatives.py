"""Differentiation of functions, as in JAX. Everything here is built on the one reverse sweep."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core.arrays import FLOAT64
from autograd_lab.core.context import Setting, context
from autograd_lab.core.differentiate import gradients_of
from autograd_lab.core.dims import same_shape
from autograd_lab.core.primitives import Identity
from autograd_lab.core.promotion import as_tensor, cast
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import Unlike, holds_only_numbers, mapped, paired
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.transforms.wrapping import transformed

Argnums = int | Sequence[int]


class Call:
    """One call of a function, with chosen arguments marked as the variables."""

    def __init__(
        self, f: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self.single = not isinstance(argnums, Iterable)
        positions = list(argnums) if isinstance(argnums, Iterable) else [argnums]
        if any(not -len(args) <= position < len(args) for position in positions):
            raise GraphError(f"argnums is {argnums}, but the call has {len(args)} argument(s)")
        self.gives_tensors = context.transforming or _has_tensor([args, kwargs])
        self.variables: list[Tensor] = []
        with Setting(recording=True, transforming=True):
            marked = list(args)
            for position in {position % len(args) for position in positions}:
                marked[position] = _map(self._variable, args[position])
            self.marked = [marked[position] for position in positions]
            self.returned = f(*marked, **kwargs)
        # A closure over a placeholder has no numbers to give.
        self.gives_tensors |= any(getattr(y, "array", 0) is None for y in _flatten(self.returned))

    @functools.cached_property
    def output(self) -> Tensor:
        if self.returned is None or isinstance(self.returned, (tuple, list, dict)):
            raise GraphError(
                f"the function must return one tensor, not {type(self.returned).__name__}. "
                "Join several with al.stack."
            )
        return as_tensor(self.returned, FLOAT64)

    def _variable(self, argument: Any) -> Tensor:
        x = as_tensor(argument)
        # A fresh node keeps this argument apart from other uses of the same tensor, in closures.
        self.variables.append(Identity()(x if x.dtype.kind == "f" else x * 1.0))
        self.variables[-1]._requires_grad = True  # so that NumPy cannot drop its gradient silently
        return self.variables[-1]

    def pull_back(self, y: Tensor, grad: Any = None) -> list[Tensor]:
        return gradients_of(y, self.variables, grad, unused_is_zero=True)

    def result(self, tensor: Tensor) -> Any:
        return tensor if self.gives_tensors else np.array(tensor.value)

    def arrange(self, per_variable: Sequence[Tensor]) -> Any:
        """Lay the results out as the arguments were."""
        lookup = dict(zip(self.variables, per_variable))
        results = tuple(_map(lambda x: self.result(lookup[x]), tree) for tree in self.marked)
        return results[0] if self.single else results


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    return mapped(function, tree, holds_only_numbers)


def _flatten(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    _map(leaves.append, tree)
    return leaves


def _has_tensor(tree: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in _flatten(tree))


def value_and_grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that returns the scalar f(x) together with its gradient.

    >>> al.value_and_grad(lambda x: x**2)(3.0)
    (array(9.), array(6.))
    """
    return transformed(_value_and_grad, f, argnums)


def _value_and_grad(f: Any, argnums: Argnums, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    call = Call(f, argnums, args, kwargs)
    return call.result(call.output), call.arrange(call.pull_back(call.output))


def grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The gradient of the scalar function `f`, as a function.

    >>> al.grad(al.grad(lambda x: x**3))(2.0)
    array(12.)
    """
    return transformed(_grad, f, argnums)


def _grad(f: Any, argnums: Argnums, /, *args: Any, **kwargs: Any) -> Any:
    return _value_and_grad(f, argnums, *args, **kwargs)[1]


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Reverse mode: f(x), and the function that takes v to vᵀJ, with one result per primal.

    >>> y, pull_back = al.vjp(lambda x: x**2, [1.0, 2.0])
    >>> pull_back([1.0, 10.0])
    (array([ 2., 40.]),)
    """
    call = Call(f, range(len(primals)), primals, {})
    gives_tensors = call.gives_tensors

    def pull_back(cotangent: Any) -> Any:
        call.gives_tensors = gives_tensors or context.transforming or _has_tensor(cotangent)
        return call.arrange(call.pull_back(call.output, cotangent))

    return call.result(call.output), pull_back


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Forward mode: f(x) and Jv.

    The map from u to uᵀJ is linear, so differentiating it along v gives Jv. Forward mode
    therefore needs no rules of its own.

    >>> al.jvp(lambda a, b: a * b, (2.0, 5.0), (1.0, 0.0))
    (array(10.), array(5.))
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise GraphError("primals and tangents are tuples, as in al.jvp(f, (x,), (v,))")
    call = Call(f, range(len(primals)), primals, {})
    directions: dict[Tensor, Any] = {}
    try:
        paired(directions.__setitem__, call.marked, tangents)
    except Unlike as forms:
        raise GraphError(f"primals and tangents must be arranged alike, not as {forms}") from None
    call.gives_tensors |= _has_tensor(tangents)

    with Setting(recording=True):
        u = Identity()(ops.ones_like(call.output))
        along = ops.sum(u * 0)
        for x, pulled in zip(call.variables, call.pull_back(call.output, u)):
            v = cast(as_tensor(directions[x]), x.dtype)
            if not same_shape(v.shape, x.shape):
                raise ShapeError(f"a tangent has shape {v.shape}, but its primal has {x.shape}")
            along = along + ops.sum(pulled * v)
        (pushed,) = gradients_of(along, [u], None, unused_is_zero=True)
    return call.result(call.output), call.result(pushed)
