"""`scan`: a loop that is one node of the graph, whatever its length. Its op is in `loop.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autograd_lab.core.dims import Dim, may_equal, same_shape
from autograd_lab.core.promotion import SCALARS, as_tensor, cast, common_dtype
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import Unlike, holds_only_numbers, paired, unlike
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.ops.joining import stack
from autograd_lab.transforms.bodies import (
    Body,
    State,
    Traced,
    arrays_in,
    filled,
    is_list_of_numbers,
    trace,
)
from autograd_lab.transforms.loop import loop


def scan(
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    reverse: bool = False,
    *,
    length: Any = None,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each row x of `xs`, and returns the last carry and all y.

    The carry starts as `init`. Each of the four may be a tuple or a dict of tensors, or None. With
    `reverse`, the rows are taken from the last to the first, and each y stays beside its x. With
    no `xs`, give the number of iterations as `length`.

    >>> total, running = al.scan(lambda total, x: (total + x, total + x), 0.0, [1.0, 2.0, 3.0])
    >>> float(total), running.tolist()
    (6.0, [1.0, 3.0, 6.0])
    """
    if not isinstance(reverse, (bool, np.bool_)):
        raise GraphError(f"reverse is True or False, not {reverse!r}. A count goes in length=.")
    if isinstance(xs, list) and not holds_only_numbers(xs):
        raise GraphError(
            "xs is a list, which could be meant in two ways. If its items are the rows, join them "
            "with al.stack. If they are sequences to go through side by side, pass a tuple."
        )
    sequences = [as_tensor(x) for x in arrays_in(xs)]
    length = _length(sequences, length)
    number_dtype = common_dtype(sequences, "f")
    carries = [as_tensor(x, number_dtype if type(x) is float else None) for x in arrays_in(init)]

    def iteration(body: Body) -> Any:
        carry = filled(init, [body.input(x.shape, x.dtype, "carry") for x in carries])
        row = filled(xs, [body.input(x.shape[1:], x.dtype, "row") for x in sequences])
        result = f(carry, row)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise GraphError("scan's function returns a pair (carry, y). For no y, return None.")
        return _in_order_of(init, result[0], carries), result[1]

    traced = trace("scan", iteration, repeats=f)
    for _ in carries:  # the first carry takes the dtype of the later ones, as a 0 or np.zeros may
        dtypes = [x.dtype for x in traced.block.outputs[: len(carries)]]
        if dtypes == [x.dtype for x in carries]:
            break
        pairs = zip(carries, dtypes)
        carries[:] = [
            cast(x, t) if t.kind == "f" or np.can_cast(x.dtype, t) else x for x, t in pairs
        ]
        traced = trace("scan", iteration)
    for x, new in zip(carries, traced.block.outputs):
        if not same_shape(x.shape, new.shape) or x.dtype != new.dtype:
            raise ShapeError(
                f"scan's carry starts as {x.dtype} of shape {x.shape}, but the function returns "
                f"{new.dtype} of shape {new.shape}. Start with a carry like the later ones."
            )
    outputs = _scanned(traced, carries, sequences, length, bool(reverse))
    return filled(init, outputs), filled(traced.result[1], outputs[len(carries) :])


def _length(sequences: Sequence[Tensor], length: Any) -> Any:
    if any(not x.shape for x in sequences):
        raise ShapeError("scan goes along the first axis of each of xs, and a scalar has none")
    is_count = isinstance(length, (int, np.integer)) and length >= 0
    if not is_count and not isinstance(length, Dim | None):
        raise ShapeError(f"length is a number of iterations, not {length!r}")
    lengths = [x.shape[0] for x in sequences] + [length] * (length is not None)
    if not lengths:
        raise GraphError("scan needs xs to go through, or length= for the number of iterations")
    if not all(may_equal(each, lengths[0]) for each in lengths):
        raise ShapeError(f"scan's sequences must have one length, but have {lengths}")
    return lengths[0] if isinstance(lengths[0], Dim) else int(lengths[0])


def _in_order_of(init: Any, carry: Any, like: Sequence[Tensor]) -> list[Tensor]:
    """The next carry's tensors, in the order in which the first carry holds them."""
    parts = []

    def take(first: Any, later: Any) -> None:
        if isinstance(first, list) and isinstance(later, list):  # one array, built as a list
            later = stack(later)
        if (first is None) != (later is None) or isinstance(later, (tuple, dict)):
            raise unlike(first, later)
        parts.extend([later] * (later is not None))

    try:
        paired(take, init, carry, is_list_of_numbers)
    except Unlike as forms:
        rule = "scan's function must return a carry of the same form as the first one"
        raise GraphError(f"{rule}, but they are {forms}") from None
    return [
        as_tensor(x, common_dtype([old, x], "b") if isinstance(x, SCALARS) else None)
        for x, old in zip(parts, like)
    ]


def _scanned(
    traced: Traced, carries: list[Tensor], sequences: list[Tensor], length: Any, reverse: bool
) -> list[Tensor]:
    """The running statistics that the function moves are carried from row to row too."""
    state, count, own = State(traced), len(carries), iter(traced.block.inputs)
    carried, rows = ([(next(own), x) for x in xs] for xs in (carries, sequences))
    carried += zip(state.updates, state.variables)
    shared = [pair for pair in zip(own, traced.shared) if pair[0] not in state.updates]
    outputs = state.block.outputs
    if not (outputs := (*outputs[:count], *state.updates.values(), *outputs[count:])):
        raise GraphError("scan's function returns no tensor, in its carry or in y")
    results = loop(replace(state.block, outputs=outputs), carried, rows, shared, length, reverse)
    visible = [*results[:count], *results[len(carried) :]]
    return state.write(visible, results[count : len(carried)])
