"""Calls one op's gradient rule, and does the chores that all rules share."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import Any

from autograd_lab.core.context import Setting, Site, context
from autograd_lab.core.dims import broadcast, same_shape
from autograd_lab.core.guards import move_to_branch
from autograd_lab.core.primitives import Identity
from autograd_lab.core.promotion import cast
from autograd_lab.core.registry import OPS
from autograd_lab.core.several import Cotangents, MultiOp
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, ShapeError

UNRECORDED = Site(phase="backward")


def backward_site(node: Tensor) -> Site:
    return node.site.differentiating(node) if context.recording else UNRECORDED


def on_behalf_of(node: Tensor) -> Setting:
    """Marks the tensors made in a `with` block as the backward steps of `node`."""
    return Setting(site=backward_site(node))


def chain_rule(node: Tensor, grad: Tensor, wanted: Set[Tensor]) -> list[tuple[int, Tensor]]:
    """For each wanted input of `node`: its position, and its share of the gradient.

    What is made from now on counts as a backward step of `node`, so that a drawing can put it
    beside the node. Call it within a `Setting(site=...)`, which ends that.
    """
    op, inputs = node.op, node.inputs
    if op is None or wanted.isdisjoint(inputs) or not op.passes_gradient:
        return []
    context.site = backward_site(node)
    terms: Any
    if isinstance(op, MultiOp):
        assert isinstance(grad, Cotangents)
        behind = op.inputs_behind()
        positions = {i for output in grad.parts for i in behind[output] if inputs[i] in wanted}
        found = op.backward_all(grad.parts, node, inputs_as_seen(node), positions)
        terms = [found.get(i) if i in positions else None for i in range(len(inputs))]
    elif op.is_built_in:
        terms = op.backward(grad, node, *inputs_as_seen(node))
    else:
        with Setting(in_rule=False):  # a student's rule may not be right for every size
            terms = op.backward(grad, node, *inputs_as_seen(node))
    if terms is None:
        raise GraphError(
            f"the backward of {op.name} returned None. Is a `return` missing? For a gradient that "
            "is zero, return al.zeros_like of the input."
        )
    if not isinstance(terms, (tuple, list)):
        terms = (terms,)
    if len(terms) != len(inputs):
        raise GraphError(
            f"the backward of {op.name} must return one gradient per input: "
            f"it has {len(inputs)} input(s), but returned {len(terms)}"
        )
    shares = []
    for position, operand in enumerate(inputs):
        if operand in wanted:
            term = terms[position]
            if (term := term() if callable(term) else term) is not None:
                shares.append((position, _fitted(term, operand, node, position)))
    return shares


def inputs_as_seen(node: Tensor) -> Sequence[Tensor]:
    """The inputs with the values that the op saw, though a leaf may have been updated since."""
    inputs = list(node.inputs)
    for position, array in enumerate(node.seen):
        leaf = inputs[position]
        if leaf.array is not array and array is not None:
            inputs[position] = then = Tensor(array.shape, array.dtype, array)
            then.op, then.inputs, then.seen = Identity(), (leaf,), (array,)
            then._requires_grad = leaf._requires_grad
    return inputs


def _fitted(term: Tensor, operand: Tensor, node: Tensor, position: int) -> Tensor:
    """Give a term the shape, dtype and branch of the input that it belongs to."""
    assert node.op is not None
    if not isinstance(term, Tensor):
        raise GraphError(
            f"the backward of {node.op.name} returned {type(term).__name__} for input {position}. "
            "An al.Op's rule is written in ops and returns tensors. For arrays, see al.custom_op."
        )
    if term.shape != operand.shape:
        if not _was_broadcast(operand, term, node):
            raise ShapeError(
                f"the backward of {node.op.name} returned shape {term.shape} for input {position}, "
                f"{operand.describe()}. A gradient has the shape of its input."
            )
        # Broadcasting used each element many times, so their gradients add up.
        term = OPS["sum_to"](operand.shape)(term)  # type: ignore[call-arg]
    if term.dtype is not operand.dtype:
        term = cast(term, operand.dtype)
    if (term.guard or operand.guard) and term.guard != operand.guard and context.recording:
        term = move_to_branch(term, operand)
    return term


def _was_broadcast(operand: Tensor, term: Tensor, node: Tensor) -> bool:
    """Whether `term` is the input's shape, stretched only in ways that the op itself did."""
    assert node.op is not None
    try:
        stretched = same_shape(broadcast(operand.shape, term.shape), term.shape)
    except ShapeError:
        return False
    return stretched and (node.op.is_built_in or same_shape(term.shape, node.shape))
