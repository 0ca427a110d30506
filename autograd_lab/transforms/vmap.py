"""`vmap`: a function of one sample, applied to a whole batch at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.core.dims import may_equal, normalize_axis
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import Unlike, paired
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.transforms.batching import Batch
from autograd_lab.transforms.batching_rules import moved
from autograd_lab.transforms.bodies import Body, each_array, trace
from autograd_lab.transforms.wrapping import transformed


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`f`, as a function that takes a batch of samples and stacks their results.

    `in_axes` says which axis of each argument runs over the samples, with None for an argument
    that all samples share. `out_axes` says where the results get that axis. Each is one number for
    all, or a tuple with an entry for each. Keyword arguments have their samples along axis 0.

    >>> al.vmap(al.matmul, in_axes=(0, None))([[1.0, 2.0], [3.0, 4.0]], [1.0, 1.0]).tolist()
    [3.0, 7.0]
    """
    return transformed(_vmapped, f, in_axes, out_axes)


def _vmapped(f: Any, in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any) -> Any:
    return over_batch(f, args, kwargs, in_axes, out_axes, is_users=True)


def over_batch(
    f: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    is_users: bool = False,
) -> Any:
    batches: list[Tensor] = []

    def batch_first(x: Any, axis: int | None) -> Any:
        if axis is None:
            return x
        if not (x := as_tensor(x)).ndim:
            raise ShapeError(
                "vmap got a scalar, which has no samples. Pass it by position, and give it None "
                "in in_axes."
            )
        batches.append(moved(x, normalize_axis(axis, x.ndim), 0))
        return batches[-1]

    axes = (in_axes, 0)
    arguments = _each(batch_first, axes, (args, kwargs), "in_axes")
    sizes = [x.shape[0] for x in batches]
    if not sizes or not all(may_equal(size, sizes[0]) for size in sizes):
        raise ShapeError(f"vmap needs batches of one size, but in_axes picks the sizes {sizes}")

    def for_one_sample(body: Body) -> Any:
        def sample(x: Any, axis: int | None) -> Any:
            return x if axis is None else body.input(x.shape[1:], x.dtype, "sample")

        one_args, one_kwargs = _each(sample, axes, arguments, "in_axes")
        return each_array(as_tensor, f(*one_args, **one_kwargs))

    block, shared, result = trace("vmap", for_one_sample, repeats=f if is_users else None)
    batch = Batch(sizes[0], block.inputs, [*batches, *shared], block.inputs[: len(batches)])
    batch.results(block)
    values = iter(block.outputs)

    def placed(tensor: Any, axis: int | None) -> Any:
        if axis is not None:
            x = batch.whole(next(values))
            return moved(x, 0, normalize_axis(axis, x.ndim))
        return each_array(lambda _: unbatched(next(values)), tensor)

    def unbatched(value: Tensor) -> Tensor:
        if value in batch.batched:
            raise GraphError("out_axes is None for a result that differs between the samples")
        return batch[value]

    return _each(placed, out_axes, result, "out_axes")


def _each(function: Callable[[Any, int | None], Any], axes: Any, tree: Any, name: str) -> Any:
    """The tree with function(part, its axis) in place of each part. One axis may cover many."""

    def under(axis: Any, part: Any) -> Any:
        if axis is None:
            return function(part, None)
        if not isinstance(axis, (int, np.integer)):
            raise GraphError(f"{name} holds numbers and None, and not {axis!r}")
        return each_array(lambda x: function(x, int(axis)), part)

    try:
        return paired(under, axes, tree)
    except Unlike as forms:
        raise GraphError(f"{name} does not match what it is for: they are {forms}") from None
