"""Jacobians and Hessians. A row is a backward pass from a single 1, and `vmap` batches them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lab.core.arrays import FLOAT64
from autograd_lab.core.context import Setting, context
from autograd_lab.core.dims import is_known
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import mapped
from autograd_lab.errors import GraphError
from autograd_lab.ir.block import ops_within
from autograd_lab.ops.joining import concatenate
from autograd_lab.transforms.derivatives import Argnums, Call
from autograd_lab.transforms.vmap import over_batch
from autograd_lab.transforms.wrapping import transformed

BATCH_ELEMENTS = 1 << 20  # in the largest array of a batch of rows
MAX_JACOBIAN_ROWS = 10_000
MAX_JACOBIAN_SIZE = 25_000_000


def jacobian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The derivative of every output element by every input element, output axes first.

    If `f` returns a tuple or a dict of tensors, the result has a Jacobian in the place of each.

    >>> al.jacobian(lambda x: x**2)([1.0, 2.0])
    array([[2., 0.],
           [0., 4.]])
    """
    return transformed(_jacobian, f, argnums)


def _jacobian(f: Any, argnums: Argnums, /, *args: Any, **kwargs: Any) -> Any:
    call = Call(f, argnums, args, kwargs)

    def of_output(output: Any) -> Any:
        if output is None:
            raise GraphError("the function must return a tensor. Is a `return` missing?")
        _check_size(y := as_tensor(output, FLOAT64), call.variables)
        return call.arrange([block.reshape(y.shape + block.shape[1:]) for block in _rows(call, y)])

    with Setting(recording=call.gives_tensors and context.recording):
        return mapped(of_output, call.returned)


def hessian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The second derivatives of `f`. Several argnums give a tuple of rows of blocks.

    >>> al.hessian(lambda v: v[0] ** 2 * v[1])([1.0, 3.0])
    array([[6., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(f, argnums), argnums)


def _rows(call: Call, y: Tensor) -> list[Tensor]:
    """For each variable, the gradients of all the elements of y."""
    history, pull_back = topological_order([y]), functools.partial(call.pull_back, y)
    if not y.size:
        return [x.broadcast_to((0, *x.shape)) for x in call.variables]
    largest = max((x.size for x in history if not x.dead and is_known(x.shape)), default=1)
    count = max(BATCH_ELEMENTS // largest, 1)
    # A student's rule may look at the numbers in its gradient, so it gets one at a time.
    is_ours = all(op.is_built_in for x in history for op in ops_within(x.op))
    parts = []
    for start in range(0, y.size, count if is_ours else 1):
        rows = min(count, y.size - start) if is_ours else 1
        seeds = np.eye(rows, y.size, start, y.dtype).reshape(rows, *y.shape)
        if is_ours:
            parts.append(over_batch(pull_back, (seeds,), {}))
        else:
            parts.append([gradient[None] for gradient in pull_back(seeds[0])])
    return [concatenate(column) if column[1:] else column[0] for column in zip(*parts)]


def _check_size(y: Tensor, xs: Sequence[Tensor]) -> None:
    if not is_known(y.shape):
        raise GraphError(
            f"a Jacobian needs one backward pass per element of {y.describe()}, and their number "
            "is unknown. For derivatives per sample, use al.gradients(y.sum(), [x])."
        )
    columns = sum(x.size for x in xs if is_known(x.shape))
    if y.size > MAX_JACOBIAN_ROWS or y.size * columns > MAX_JACOBIAN_SIZE:
        raise GraphError(
            f"a Jacobian of {y.size:,} by {columns:,} is past the limit of {MAX_JACOBIAN_ROWS:,} "
            f"rows and {MAX_JACOBIAN_SIZE:,} elements. al.jvp and al.vjp multiply by it instead."
        )
