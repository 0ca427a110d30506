"""Applies an op: check the shapes, compute if there are values, and record the node."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from autograd_lab.core.arrays import FLOAT64
from autograd_lab.core.context import QUIET, Setting, context, user_site
from autograd_lab.core.dims import Shape, are_known
from autograd_lab.core.leaves import Literal, Variable
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.promotion import cast_all, to_tensors
from autograd_lab.core.registry import OPS
from autograd_lab.core.tensor import Guard, Tensor, serials
from autograd_lab.errors import ShapeError

if TYPE_CHECKING:
    from autograd_lab.core.op import Op


def make_node(op: Op, inputs: Sequence[Tensor]) -> Tensor:
    arrays = []
    computable = not context.lazy or _is_constant(op, inputs)
    dead = needs_gradient = False
    has_guard = op.routes
    for operand in inputs:
        arrays.append(array := operand.array)
        if array is None:
            dead, computable = dead or operand.dead, computable and operand.dead
        if operand.guard:
            has_guard = True
        if operand._requires_grad:
            needs_gradient = True
    if dead and op.routes:  # a merge lives on if one of its inputs does
        dead = _is_untaken(op.infer_guard(*inputs), inputs)
    if computable and (settings := op.__dict__):
        computable = are_known(settings.values())

    array = QUIET.copy().run(op.evaluate, inputs, arrays) if computable and not dead else None
    if array is not None:
        if not context.recording:
            return Variable(array.shape, array.dtype, array)
        node = Tensor(array.shape, array.dtype, array)
        node.seen = arrays
    else:
        node = _without_value(op, inputs, dead=dead or bool(computable))

    node.op, node.inputs, node.site = op, tuple(inputs), context.site or user_site(skip=3)
    if needs_gradient and op.passes_gradient and node.dtype.kind == "f":
        node._requires_grad = True
    if has_guard:
        node.guard = op.infer_guard(*inputs)
    return node


def _is_constant(op: Op, inputs: Sequence[Tensor]) -> bool:
    """Whether an op in traced code can be computed at once, so that its result can be kept."""
    start = context.traced_from
    if not start or not op.pure or op.routes or not (inputs or op.attributes):
        return False
    are_given = all(x.array is not None and not x.requires_grad for x in inputs)
    return are_given and all(isinstance(x, Literal) or x.serial > start for x in inputs)


def _without_value(op: Op, inputs: Sequence[Tensor], dead: bool) -> Tensor:
    outer = context.in_rule
    try:
        context.in_rule = True
        is_put_off = dead and not (op.pure and all(operand.has_shape for operand in inputs))
        node = LazyShape() if is_put_off else Tensor(op.infer_shape(*inputs), FLOAT64)
        node.dtype, node.dead = op.infer_dtype(*inputs), dead
        return node
    finally:
        context.in_rule = outer


def expand_node(op: Any, inputs: Sequence[Tensor]) -> Tensor:
    start, outer = next(serials), (context.site, context.in_rule)
    try:
        context.site, context.in_rule = context.site or user_site(), True
        node = op.expand(*inputs)
        # An input that is handed back must keep its own history.
        return OPS["identity"]()(node) if node.serial < start else node
    finally:
        context.site, context.in_rule = outer


def apply(op: Op, *operands: Any) -> Tensor:
    """This is `Op.__call__`."""
    given, dtype = to_tensors(op, operands)
    recording, tracer, effects = context.recording, context.tracer, context.effects
    if not recording and (context.lazy or (op.is_composite and not _has_numbers(op, given))):
        return _stopped(op, given)
    if tracer:
        given = tracer.admit(op, given)
    if context.branches:
        given = context.branches[-1].admit(op, given)
    earlier = len(effects) if effects else 0
    try:
        make = expand_node if op.is_composite else make_node
        node = make(op, given if dtype is None else cast_all(op, given, dtype))
    except ShapeError as error:
        raise _blaming(op, given, error) from None
    if not recording and type(node) is Tensor and node.array is None and not node.dead:
        return _stopped(op, given)
    if recording and (dtype is not None or op.is_composite):
        if not (tracer and type(op) in tracer.opened):
            node.call = (op, tuple(given))  # a graph shows the user's call, not our casts and parts
    if effects is not None and (not op.pure or len(effects) > earlier):
        effects[earlier:] = [node]
    return node


def _has_numbers(op: Op, operands: Sequence[Any]) -> bool:
    are_given = all(x is None or x.array is not None or x.dead for x in operands)
    return are_given and are_known(vars(op).values())


def _stopped(op: Op, operands: Sequence[Any]) -> Tensor:
    """Under `no_grad` with no numbers to take a snapshot of, the gradient is stopped instead."""
    with Setting(recording=True):
        return OPS["stop_gradient"]()(apply(op, *operands))


def _is_untaken(guard: Guard, inputs: Sequence[Tensor]) -> bool:
    return any(x.dead and x.guard <= guard for x in inputs) or any(
        predicate.dead or (predicate.array is not None and predicate.item() != side)
        for predicate, side in guard
    )


class LazyShape(Tensor):
    """A dead tensor whose shape only a custom op's code could tell.

    That code must not run on a branch that was not taken, so the shape waits until it is read.
    """

    has_shape = False

    def __init__(self) -> None:
        self.array, self.serial = None, next(serials)

    @functools.cached_property
    def shape(self) -> Shape:  # type: ignore[override]
        for node in topological_order([self], lambda node: not node.has_shape):
            assert node.op is not None
            vars(node).update(shape=node.op.infer_shape(*node.inputs), has_shape=True)
        return self.shape


def _blaming(op: Op, inputs: Sequence[Tensor | None], error: ShapeError) -> ShapeError:
    operands = ", ".join(operand.describe() for operand in inputs if operand is not None)
    return type(error)(error.reason, call=f"{op.name}({operands})")
