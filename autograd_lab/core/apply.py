"""Applies an op: check the shapes, compute if there are values, and record the node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import autograd_lab as al
from autograd_lab.core.context import QUIET, Setting, context, user_site
from autograd_lab.core.dims import Shape
from autograd_lab.core.leaves import Placeholder, Variable
from autograd_lab.core.op import Composite, Op
from autograd_lab.core.promotion import cast_all, to_tensors
from autograd_lab.core.shortcut import apply_ufunc
from autograd_lab.core.tensor import Tensor, serials
from autograd_lab.errors import ShapeError


def apply(op: Op, operands: Sequence[Any]) -> Tensor:
    if op.is_ufunc and (quick := apply_ufunc(op, operands)) is not None:
        return quick
    return _applied(op, operands, make_node)


def apply_composite(op: Composite, operands: Sequence[Any]) -> Tensor:
    return _applied(op, operands, _expanded)


def _applied(op: Op, operands: Sequence[Any], make: Callable[..., Tensor]) -> Tensor:
    given, dtype = to_tensors(op, operands)
    if not context.recording and _has_no_value(op, given):
        with Setting(recording=True):  # there is nothing to take a snapshot of
            return al.stop_gradient(_applied(op, given, make))
    if tracer := context.tracer:
        given, earlier_effects = tracer.admit(op, given), len(tracer.effects)
    if context.branches:
        given = context.branches[-1].admit(op, given)
    try:
        node = make(op, tuple(given if dtype is None else cast_all(op, given, dtype)))
    except ShapeError as error:
        raise _blaming(op, given, error) from None
    is_opened = tracer is not None and type(op) in tracer.opened
    if context.recording and (dtype is not None or make is _expanded) and not is_opened:
        node.call = (op, tuple(given))  # a graph shows the user's call, not our casts and parts
    if tracer and (not op.pure or len(tracer.effects) > earlier_effects):
        tracer.effects[earlier_effects:] = [node]
    return node


def _has_no_value(op: Op, operands: Sequence[Tensor | None]) -> bool:
    for operand in operands:
        if type(operand) in (Tensor, Placeholder) and operand.array is None and not operand.dead:  # type: ignore[union-attr]
            return True
    return context.lazy or not op.can_evaluate


def _expanded(op: Composite, inputs: tuple[Tensor, ...]) -> Tensor:
    start, outer_site = next(serials), context.site
    try:
        context.site = outer_site or user_site()
        node = op.expand(*inputs)
        # An input that is handed back must keep its own history.
        return al.ops.shapes.Identity()(node) if node.serial < start else node
    finally:
        context.site = outer_site


def make_node(op: Op, inputs: tuple[Tensor, ...]) -> Tensor:
    arrays = []
    tracer = context.tracer
    is_wanted = not context.lazy or (tracer is not None and tracer.is_constant(op, inputs))
    computable = op.can_evaluate and is_wanted
    dead = guarded = needs_gradient = False
    for operand in inputs:
        arrays.append(array := operand.array)
        if array is None:
            dead, computable = dead or operand.dead, computable and operand.dead
        if operand.guard:
            guarded = True
        if operand._requires_grad:
            needs_gradient = True
    if dead and op.tolerates_dead:
        dead = al.ops.control.is_untaken(op.infer_guard(*inputs))

    array = QUIET.copy().run(op.evaluate, inputs, arrays) if computable and not dead else None
    if array is not None:
        if not context.recording:
            return Variable(array.shape, array.dtype, array)
        node = Tensor(array.shape, array.dtype, array)
        node.seen = arrays
    else:
        dead = dead or computable
        if dead and (op.runs_to_infer or not all(operand.measured for operand in inputs)):
            node = Unmeasured(op, inputs)
        else:
            node = Tensor(op.infer_shape(*inputs), op.infer_dtype(*inputs))
        node.dead = dead

    node.op, node.inputs, node.site = op, inputs, context.site or user_site(skip=5)
    if needs_gradient and op.passes_gradient and node.dtype.kind == "f":
        node._requires_grad = True
    if guarded or op.starts_branch:
        node.guard = op.infer_guard(*inputs)
    return node


class Unmeasured(Tensor):
    """A dead tensor whose shape only a custom op's code could tell.

    That code must not run on a branch that was not taken, so the shape waits until it is read.
    """

    measured = False

    def __init__(self, op: Op, inputs: tuple[Tensor, ...]) -> None:
        self.dtype, self.array, self.serial = op.infer_dtype(*inputs), None, next(serials)

    @functools.cached_property
    def shape(self) -> Shape:  # type: ignore[override]
        for node in al.core.backprop.topological_order([self], lambda node: not node.measured):
            assert node.op is not None
            vars(node).update(shape=node.op.infer_shape(*node.inputs), measured=True)
        return self.shape


def _blaming(op: Op, inputs: Sequence[Tensor | None], error: ShapeError) -> ShapeError:
    operands = ", ".join(operand.describe() for operand in inputs if operand is not None)
    return type(error)(error.reason, call=f"{op.name}({operands})")
