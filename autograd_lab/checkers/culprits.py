"""Examines one of the user's own ops alone, on the arrays that it was given."""

from __future__ import annotations

import dataclasses
import traceback
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from autograd_lab.checkers.calls import Call, is_users, operand_name
from autograd_lab.checkers.differences import Differences, window
from autograd_lab.checkers.mistakes import Mistake
from autograd_lab.checkers.op_patterns import OpEvidence
from autograd_lab.checkers.patterns import Evidence
from autograd_lab.checkers.report import Report
from autograd_lab.checkers.running import random_upstream
from autograd_lab.core.arrays import Array
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError


def measure(differences: Differences, claimed: Array, place: int) -> Evidence:
    """The true gradient around a place where the claimed one is wrong."""
    x, outputs = differences.x, differences.centre.size
    places = window(x.shape, place, x.size + outputs).ravel()
    slopes = (differences.element(place) for place in places)
    true = np.array([np.nan if slope is None else slope.value for slope in slopes])
    known = ~np.isnan(true)
    sizes = [n for array in differences.arrays if array is not None for n in np.shape(array)]
    return Evidence(claimed, true[known], places[known], x, [*sizes, outputs])


def inspect_rule(node: Tensor, positions: Sequence[int]) -> Report | None:
    """A report on the first of these inputs for which the node's rule is wrong."""
    assert node.op is not None
    call = Call(node.op, node.seen, random_upstream)
    if (report := _first_wrong(call, positions)) is None:
        return None
    if not report.findings and (writes := inspect_writes(node)) is not None:
        return writes
    if report.raised and not report.findings:
        square = _on_square_inputs(call, positions)
        if square is not None and Mistake.TRANSPOSE in square.mistakes:
            report = dataclasses.replace(square, raised=report.raised, evidence=None, upstream=None)
    return report.at(node)


def _on_square_inputs(call: Call, positions: Sequence[int]) -> Report | None:
    """A product that lacks a transpose raises, and gives numbers only when it is square."""
    with suppress(Exception):  # the op may not take such inputs
        side = min(size for array in call.inputs for size in np.shape(array) if size > 1)
        inputs = [array[(slice(side),) * array.ndim] for array in call.inputs]
        return _first_wrong(Call(call.op, inputs, random_upstream), positions)
    return None


def _first_wrong(call: Call, positions: Sequence[int]) -> Report | None:
    for position in (position for position in positions if call.inputs[position].size):
        differences = Differences(call.op, call.inputs, position, call.upstream)
        raised = None
        try:
            claimed = call.rule(position, upstream=differences.upstream.reshape(call.output.shape))
        except GraphError:
            raise  # the engine's own words say it best
        except Exception as error:
            claimed, raised = np.zeros(0), f"{type(error).__name__}: {error}"
        place = differences.first_wrong(claimed) if claimed.shape == differences.x.shape else 0
        if place is None:
            continue
        evidence = measure(differences, claimed, place)
        findings = OpEvidence(evidence, call, position, rule_is_suspect=True).findings()
        report = Report.wrong(evidence, findings, place, operand_name(call.op, position), position)
        return dataclasses.replace(report, raised=raised, upstream=call.upstream)
    return None


def inspect_writes(node: Tensor) -> Report | None:
    """A report if the node's functions write to their arguments."""
    assert node.op is not None
    if (written := Call(node.op, node.seen, random_upstream).overwritten()) is None:
        return None
    function, name, before, after = written
    place = int(np.argmax((before != after) & ~np.isnan(before)))
    places = window(before.shape, place, 0).ravel()
    change = Evidence(np.resize(after, before.shape), before.ravel()[places], places, before)
    findings = [(Mistake.IN_PLACE, f"{function} writes to {name}")]
    report = Report.wrong(change, findings, place, name, None)
    return dataclasses.replace(report.at(node), titles=("afterwards", "before"))


def inspect_refused_write(error: ValueError) -> Report:
    """A report on a kernel that tried to write to one of the engine's read-only arrays."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        op = frame.f_locals.get("self")
        if isinstance(op, Op) and is_users(op):
            return Report(False, ((Mistake.IN_PLACE, "kernel writes to an input"),), op=op.name)
    raise error
