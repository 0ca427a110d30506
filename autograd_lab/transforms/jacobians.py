"""Jacobians and Hessians. Each row is one backward pass, from a seed that holds a single 1."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Setting, context
from autograd_lab.core.dims import is_known
from autograd_lab.core.leaves import Literal
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.transforms.derivatives import Argnums, Call

MAX_JACOBIAN_ROWS = 10_000
MAX_JACOBIAN_SIZE = 25_000_000


def jacobian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The derivative of every output element by every input element, output axes first.

    >>> al.jacobian(lambda x: x**2)([1.0, 2.0])
    array([[2., 0.],
           [0., 4.]])
    """

    @functools.wraps(f, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        call = Call(f, argnums, args, kwargs)
        y = call.output
        _check_size(y, call.variables)
        keeps_history = call.gives_tensors and context.recording
        with Setting(recording=keeps_history):
            if y.size and not call.gives_tensors and _takes_one_path(y):
                blocks = _replayed_rows(call)
            else:
                blocks = _stacked_rows(call)
            return call.arrange([ops.reshape(block, y.shape + block.shape[1:]) for block in blocks])

    return derivative


def hessian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The second derivatives of `f`. Several argnums give a tuple of rows of blocks.

    >>> al.hessian(lambda v: v[0] ** 2 * v[1])([1.0, 3.0])
    array([[6., 2.],
           [2., 0.]])
    """
    if isinstance(argnums, int):
        return jacobian(jacobian(f, argnums), argnums)
    rows = [jacobian(jacobian(f, position), argnums) for position in argnums]
    return lambda *args, **kwargs: tuple(row(*args, **kwargs) for row in rows)


def _seed(y: Tensor, element: int) -> Array:
    seed = np.zeros(y.shape, y.dtype)
    seed.flat[element] = 1
    return seed


def _stacked_rows(call: Call) -> list[Tensor]:
    rows = [call.pull_back(_seed(call.output, element)) for element in range(call.output.size)]
    return [
        ops.stack([row[i] for row in rows]) if rows else ops.broadcast_to(x, (0, *x.shape))
        for i, x in enumerate(call.variables)
    ]


def _takes_one_path(y: Tensor) -> bool:
    """Whether every seed leads to the same steps. A student's rule may look at its gradient."""
    nodes = topological_order([y])
    return all(node.op is None or (node.op.is_built_in and not node.guard) for node in nodes)


@np.errstate(all="ignore")
def _replayed_rows(call: Call) -> list[Tensor]:
    """Record one backward pass, and for each row run only the kernels that the seed reaches."""
    y, seed = call.output, Literal(_seed(call.output, 0))
    with Setting(recording=True):
        gradients = call.pull_back(seed)
    arrays: dict[Tensor, Any] = {seed: seed.array}
    steps = []
    for node in topological_order(gradients, lambda node: node.serial > seed.serial):
        if any(operand in arrays for operand in node.inputs):
            arrays[node] = np.empty(node.shape, node.dtype)
            steps.append(node)

    blocks = [np.empty((y.size, *x.shape), x.dtype) for x in gradients]
    for element in range(y.size):
        arrays[seed] = _seed(y, element)
        for node in steps:
            assert node.op is not None
            inputs = map(arrays.get, node.inputs, node.seen)
            if node.op.is_view:
                arrays[node] = node.op.view(*inputs)
            else:
                node.op.kernel(*inputs, out=arrays[node])
        for block, gradient in zip(blocks, gradients):
            block[element] = arrays.get(gradient, gradient.array)
    return [Literal(block) for block in blocks]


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
