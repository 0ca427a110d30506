"""`check_gradient`: is a gradient that was derived by hand the one that backward found?"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.checkers.calls import Call
from autograd_lab.checkers.differences import TOLERANCE, Differences, window
from autograd_lab.checkers.mistakes import Mistake
from autograd_lab.checkers.op_patterns import OpEvidence
from autograd_lab.checkers.patterns import Evidence, Findings, alike, is_part_of_sum
from autograd_lab.checkers.report import Report
from autograd_lab.checkers.running import widened
from autograd_lab.checkers.statistics import with_constant_statistics
from autograd_lab.core.arrays import Array, as_array
from autograd_lab.core.op import Composite
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.several import is_bundle
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError

MOST_USES = 32  # of one tensor, that are looked into


class Use(NamedTuple):
    """An op that took the tensor, and the term that it passed back."""

    node: Tensor
    operands: tuple[Tensor | None, ...]
    call: Call
    position: int
    term: Array


def check_gradient(tensor: Tensor, guess: Any) -> Report:
    """Check a gradient derived by hand against `tensor.grad`, after a backward pass.

    Keep the loss in a variable: while its graph lives, more mistakes can be named.

    >>> x = al.parameter([1.0, 2.0, 3.0], name="x")
    >>> loss = (x**2).sum()
    >>> loss.backward()
    >>> bool(al.check_gradient(x, 2 * x.value))
    True
    >>> al.check_gradient(x, x.value).mistake
    'a constant factor (1/2 times the true gradient)'
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"check_gradient takes the tensor and then your gradient, not a {type(tensor).__name__}"
        )
    if tensor.grad is None:
        raise GraphError(
            f"{tensor.describe()} has no gradient to compare with. Call loss.backward() first, "
            "on a loss that depends on it; a leaf also needs requires_grad=True."
        )
    if guess is None or guess is Ellipsis:
        raise GraphError(f"the guess is {guess}: put your gradient in its place")
    if not np.isfinite(tensor.grad).all():
        raise GraphError(
            f"the gradient of {tensor.describe()} is not finite, so it cannot judge yours. "
            "al.trace(loss).first_nonfinite() finds the cause."
        )
    given = guess.value if isinstance(guess, Tensor) else as_array(guess)
    with np.errstate(all="ignore"):
        return _judge(tensor, given.astype(float), widened(tensor.grad), _epsilon(tensor, given))


def _epsilon(tensor: Tensor, guess: Array) -> float:
    """The coarsest rounding that either gradient has been through."""
    true: Any = tensor.grad
    dtypes = [true.dtype, guess.dtype if guess.dtype.kind == "f" else float]
    if (true.astype(np.float32) == true).all():  # a float64 input of a float32 layer
        dtypes.append(np.float32)
    return max(float(np.finfo(dtype).eps) for dtype in dtypes)


def _judge(tensor: Tensor, claimed: Array, true: Array, epsilon: float) -> Report:
    name = tensor.name or tensor.describe()
    noise, largest = max(100 * epsilon, 1e-10), np.abs(true).max(initial=0)
    wrong, place = np.ones(true.shape, bool), 0
    if claimed.shape == true.shape:
        gap = np.nan_to_num(np.abs(claimed - true), nan=np.inf)
        wrong = gap > TOLERANCE * np.abs(true) + noise * largest
        if not wrong.any():
            return Report(True, input=name)
        place = int(np.argmax(gap * wrong))
    if not true.size:
        return Report(False, ((Mistake.SHAPE, ""),), input=name)

    live = [x for x in _swept(tensor) if x._grad is not None]
    uses = _uses(tensor, true, live)
    sizes = [n for use in uses for n in (*use.call.output.shape, use.call.output.size)]
    sizes += [len(a) for use in uses for a in use.call.inputs if np.ndim(a)]
    places = window(true.shape, place, true.size + max(sizes, default=0)).ravel()
    evidence = Evidence(claimed, true.ravel()[places], places, widened(tensor.value), sizes)
    if claimed.shape == true.shape:
        # Rounding leaves a trace of the large terms that cancelled, which may be all that is left.
        terms = max((np.abs(use.call.upstream).max(initial=0) for use in uses), default=1.0)
        if max(largest, np.abs(claimed).max()) < noise * terms:
            return Report(True, input=name, notes=("Both are zero but for rounding.",))
        if _differs_only_at_kinks(uses, claimed - true, wrong):
            return Report(True, input=name, notes=("At a kink, either side's slope will do.",))

    findings = list(evidence.findings())
    at_fault = uses[0] if len(uses) == 1 else None
    if claimed.shape == true.shape and is_part_of_sum(claimed, [use.term for use in uses]):
        findings.insert(0, (Mistake.OVERWRITE, f"it has {len(uses)} uses, and not all count"))
    for use in uses:
        if own := list(_findings_at(use, evidence, true - use.term)):
            findings, at_fault = [*own, *findings], use
            break
    if not findings and claimed.shape == true.shape:
        if any(alike(claimed, other) for other in with_constant_statistics(tensor, live)):
            findings = [(Mistake.DIAGONAL, "a shared sum or batch statistics taken as constants")]
    if not findings and at_fault and claimed.shape == true.shape and _transposes(at_fault):
        # In x @ w.T the slip lies in the product's rule, one step further on.
        turned = _judge(at_fault.node, claimed.mT, true.mT, epsilon)
        findings = list(turned.findings)
        at_fault = None if findings else at_fault
    report = Report.wrong(evidence, findings, place, name, None)
    if not uses and tensor.op is None:
        note = (
            "No live graph accounts for .grad. Keep the loss in a variable, and remember that a "
            "leaf's .grad adds up over backward passes until it is set to None."
        )
        if any(is_bundle(x) and tensor in set(x.inputs) for x in _swept(tensor)):
            note = "It is used inside a scan or a checkpoint, where this check cannot follow it."
        return dataclasses.replace(report, notes=(note,))
    if at_fault is None:
        return report
    return dataclasses.replace(report.at(at_fault.node), op=at_fault.call.op.name)


def _findings_at(use: Use, whole: Evidence, others: Array) -> Findings:
    """The mistakes that fit if the terms from all the other uses are right."""
    claimed = whole.claimed - others if whole.claimed.shape == others.shape else whole.claimed
    own = dataclasses.replace(whole, claimed=np.asarray(claimed), true=whole.at_places(use.term))
    evidence = OpEvidence(own, use.call, use.position, rule_is_suspect=False)
    yield from evidence.findings()
    now = [None if operand is None else widened(operand.array) for operand in use.operands]
    if evidence.explained_by(inputs=now):
        yield Mistake.IN_PLACE, "it was updated after the forward pass"


def _transposes(use: Use) -> bool:
    x = use.call.inputs[use.position]
    return use.call.op.name == "transpose" and x.ndim > 1 and np.array_equal(use.call.output, x.mT)


def _swept(tensor: Tensor) -> list[Tensor]:
    """What still exists of the nodes that the backward passes behind its `.grad` went through."""
    nodes = dict.fromkeys(reference() for sweep in tensor._sweeps for reference in sweep)
    return [x for x in nodes if x is not None]


def _uses(tensor: Tensor, true: Array, live: list[Tensor]) -> list[Use]:
    """The latest ops that took the tensor, if their terms add up to its gradient."""
    users = [
        node
        for node in live
        if any(x is tensor for x in (*node.inputs, *(node.call[1] if node.call else ())))
    ]
    users.sort(key=lambda node: -node.serial)
    for as_written in (True, False):  # a dropout cannot be run again, but its product can
        uses: list[Use] = []
        with suppress(ValueError):
            for same_node in _uses_among(users[:MOST_USES], tensor, as_written):
                uses += same_node
                total = np.sum([use.term for use in uses], axis=0)
                if alike(total, true) or max(np.abs(total).max(), np.abs(true).max()) == 0:
                    return uses
    return []


def _uses_among(users: list[Tensor], tensor: Tensor, as_written: bool) -> Iterator[list[Use]]:
    inside: set[Tensor] = set()  # the steps into which one of the user's calls expanded
    for node in users:
        op, operands = node.call if as_written and node.call else (node.op, node.inputs)
        if op is None or node in inside or not any(x is tensor for x in operands):
            continue
        seen = dict(zip(node.inputs, node.seen))
        if isinstance(op, Composite) or operands is not node.inputs:
            given = set(operands)
            inside.update(topological_order([node], lambda step: step not in given))  # noqa: B023
        arrays = [None if x is None else seen.get(x, x.array) for x in operands]
        call = Call(op, arrays, lambda _, node=node: node.grad)  # type: ignore[misc]
        positions = [i for i, x in enumerate(operands) if x is tensor]
        yield [Use(node, operands, call, i, call.rule(i)) for i in positions]


def _differs_only_at_kinks(uses: list[Use], error: Array, wrong: Array) -> bool:
    """Whether each wrong element lies between an elementwise op's slopes on its two sides."""
    for use in uses:
        call = use.call
        if call.op.elementwise and call.output.shape == error.shape:
            differences = Differences(call.op, call.inputs, use.position, call.upstream)
            sides = [
                (differences.at(differences.x + step) - differences.centre) / step
                for step in (1e-7, -1e-7)
            ]
            low, high = np.sort(np.multiply(sides, differences.upstream), axis=0)
            term, gap = (use.term + error).ravel(), high - low
            kinked = gap > 0.01 * np.maximum(np.abs(low), np.abs(high))
            fits = kinked & (low - 1e-3 * gap <= term) & (term <= high + 1e-3 * gap)
            if fits[wrong.ravel()].all():
                return True
    return False
