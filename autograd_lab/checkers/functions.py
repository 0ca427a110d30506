"""`gradcheck`: is a function's gradient right, and if not, which op is at fault?"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autograd_lab.checkers.calls import is_users, operand_name
from autograd_lab.checkers.comparison import compare, is_right_nearby
from autograd_lab.checkers.culprits import (
    inspect_refused_write,
    inspect_rule,
    inspect_writes,
)
from autograd_lab.checkers.mistakes import Mistake
from autograd_lab.checkers.report import Report
from autograd_lab.checkers.running import (
    as_one,
    is_float,
    random_upstream,
    run,
    undisturbed,
    widened,
)
from autograd_lab.core.arrays import as_array
from autograd_lab.core.differentiate import gradients_of, sweep
from autograd_lab.core.leaves import tensor
from autograd_lab.core.op import Op
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.ir.building import Replay
from autograd_lab.ops.custom import CustomOp
from autograd_lab.transforms.saving import Saving

MOST_ROWS = 8  # of a loop, on which the ops inside it are examined


def gradcheck(f: Callable[..., Any], *inputs: Any, order: int = 1) -> Report:
    """Check the derivatives of f, up to `order`, against (f(x + h) - f(x - h)) / 2h.

    f maps tensors to tensors of any shape. Float inputs are checked; integers are taken for labels
    and held fixed, unless there are no floats. The report is truthy when the gradient is right.

    >>> cube = al.custom_op(lambda x: x**3, lambda grad, output, x: 3 * x**2, "cube")
    >>> report = al.gradcheck(lambda x: al.sin(cube(x)), [0.5, 1.0])
    >>> bool(report), report.op, report.input, report.mistake
    (False, 'cube', 'x', 'the upstream gradient ignored')
    """
    if not callable(f):
        raise TypeError("gradcheck takes a function and its inputs, as in gradcheck(al.tanh, x)")
    if not isinstance(order, (int, np.integer)) or order < 1:
        raise ValueError(f"order is a whole number from 1 up, not {order!r}")
    arrays = _as_arrays(inputs)
    names = argument_names(f, len(arrays))
    with np.errstate(all="ignore"):
        for level in range(1, order + 1):
            report = dataclasses.replace(_check(f, arrays, names), order=level)
            if not report:
                break
            if level < order:
                f, arrays = _derivative(f, arrays)
                names = [*names, "the upstream gradient"]
        if not report and report.op is None and level > 1:
            return _blame_higher_rule(f, arrays, report)
    return report


def _as_arrays(inputs: Sequence[Any]) -> list[Any]:
    def convert(item: Any) -> Any:
        if item is None or isinstance(item, (str, bool, int)):
            return item  # a setting, such as an axis
        return widened(np.array(item.value if isinstance(item, Tensor) else as_array(item)))

    arrays = [convert(item) for item in inputs]
    if not any(map(is_float, arrays)):
        whole = [np.asarray(array).dtype.kind in "iu" for array in arrays]
        if not any(whole):
            raise GraphError("gradcheck needs a point to check at, as in gradcheck(f, [1.0, 2.0])")
        arrays = [np.array(a, float) if is_whole else a for a, is_whole in zip(arrays, whole)]
    return arrays


def argument_names(f: Callable[..., Any], count: int) -> list[str]:
    if isinstance(f, Op):
        return [operand_name(f, position) for position in range(count)]
    names = []
    with suppress(ValueError):  # a built-in function may have no signature
        parameters = inspect.signature(f).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [names[i] if i < len(names) else f"input {i}" for i in range(count)]


def _derivative(f: Callable[..., Any], arrays: list[Any]) -> tuple[Callable[..., Any], list[Any]]:
    """The backward pass of f as a function, which takes the upstream gradient as well."""

    def backward(*leaves: Any) -> list[Tensor]:
        *inputs, upstream = leaves
        varying = [leaf for leaf, array in zip(inputs, arrays) if is_float(array)]
        return gradients_of(as_one(f(*inputs)), varying, upstream, unused_is_zero=True)

    return backward, [*arrays, random_upstream(run(f, arrays)[0].value.shape)]


def _check(f: Callable[..., Any], arrays: list[Any], names: list[str]) -> Report:
    try:
        output, leaves = run(f, arrays)
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        return inspect_refused_write(error)
    varying = {i: leaves[i] for i, array in enumerate(arrays) if is_float(array)}
    graph = [node for node in topological_order([output]) if not node.dead]
    upstream = random_upstream(output.value.shape) * np.isfinite(output.value)
    suspects = list(_users_calls(graph, list(varying.values())))
    failure = None
    try:
        with undisturbed():
            found = sweep(output, list(varying.values()), upstream) if output.requires_grad else {}
    except Exception as error:  # most often a gradient of the wrong shape
        failure = error
    _require_checkable(f, arrays, output)

    def culprit() -> Report | None:
        reports = (inspect_rule(*suspect) for suspect in suspects)
        return next((report for report in reports if report is not None), None)

    if failure is not None:
        if (report := culprit()) is None:
            raise failure
        return report
    for node, _ in suspects:
        if (report := inspect_writes(node)) is not None:
            return report

    report = compare(f, arrays, names, upstream, varying, found)
    if report:  # larger terms or float32 can drown an error, so each op still gets a look alone
        suspects = list({_rule_of(node): (node, inputs) for node, inputs in suspects}.values())
    if (blamed := culprit()) is not None:
        return blamed
    if report or Mistake.NOT_FINITE in report.mistakes:
        return report
    if leaves[report.position or 0] not in found or any(map(_is_a_cut, graph)):
        return dataclasses.replace(report, findings=((Mistake.CUT, ""),))
    if is_right_nearby(f, arrays, names, upstream):
        return Report(True, notes=("Kinks blur this point, and the gradient is right nearby.",))
    return report


def _users_calls(graph: list[Tensor], leaves: list[Tensor]) -> Iterator[tuple[Tensor, list[int]]]:
    """The user's own ops between the leaves and the result, with their inputs on that way."""
    reached = set(leaves)
    for node in graph:
        positions = [i for i, operand in enumerate(node.inputs) if operand in reached]
        if positions and node.passes_gradient:
            reached.add(node)
            if is_users(node.op):
                yield node, positions
            elif isinstance(node.op, Saving):
                yield from _users_calls_inside(node, node.op, positions)


def _users_calls_inside(
    node: Tensor, op: Saving, positions: list[int]
) -> Iterator[tuple[Tensor, list[int]]]:
    """Runs the body of a loop or a checkpoint again, eagerly, on the numbers of some rows."""
    arrays: list[Any] = list(node.seen)
    with undisturbed():
        saved = op.saving().evaluate(node.inputs, arrays)
    varying = [x for i, x in enumerate(op.body.inputs) if i in positions or i < op.first_saved]
    for row in op.some_rows(MOST_ROWS):
        known = op.at(row, arrays, saved)
        replay = Replay(op.body.inputs, [tensor(known[x]) for x in op.body.inputs])
        with undisturbed():
            graph = [x for x in topological_order(replay.results(op.body)) if not x.dead]
        yield from _users_calls(graph, [replay[x] for x in varying])


def _rule_of(node: Tensor) -> object:
    return node.op if isinstance(node.op, CustomOp) else type(node.op)


def _is_a_cut(node: Tensor) -> bool:
    return node.op is not None and node.op.name == "stop_gradient"


def _require_checkable(f: Callable[..., Any], arrays: list[Any], output: Tensor) -> None:
    if output.dtype.kind != "f":
        raise GraphError(f"the result holds {output.dtype}, so it has no gradient to check")
    # Some infinities may be meant, as in a mask. A NaN is outside the domain, and has no slope.
    if np.isnan(output.value).any() or (output.size and np.isinf(output.value).all()):
        raise GraphError("the result is not finite at these inputs. Check at another point.")
    if not np.array_equal(run(f, arrays)[0].value, output.value, equal_nan=True):
        raise GraphError(
            "the function gives another result on each call, so it has no slope to measure. Draw "
            "random numbers outside it or with al.dropout, and let it change nothing."
        )


def _blame_higher_rule(f: Callable[..., Any], arrays: list[Any], report: Report) -> Report:
    """A rule can give the right numbers, and yet have the wrong derivative itself."""
    for node in topological_order([run(f, arrays)[0]]):
        if node.op is not None and is_users(node.op) and not node.dead:
            g: Callable[..., Any] = node.op
            inputs = [widened(array) for array in node.seen]
            names = argument_names(g, len(inputs))
            for _ in range(report.order - 1):
                g, inputs = _derivative(g, inputs)
                names.append("the upstream gradient")
            if not (own := _check(g, inputs, names)):
                return dataclasses.replace(own.at(node), order=report.order)
    return report
