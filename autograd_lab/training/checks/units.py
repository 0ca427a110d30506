"""Checks for activations that sit where their slope is almost 0, and so pass no gradient."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.debug.records import NumberedStep
from autograd_lab.debug.trace import Trace
from autograd_lab.training.checks.report import DoesNotApply, Finding, Problem
from autograd_lab.training.checks.structure import name_of
from autograd_lab.training.checks.subject import Subject
from autograd_lab.transforms.loop import Scan

IS_FLAT = {  # from an activation's output
    "relu": lambda h: h == 0,
    "tanh": lambda h: np.abs(h) > 0.99,
    "sigmoid": lambda h: np.abs(h - 0.5) > 0.49,
}
DEAD, SATURATED = 0.75, 0.5  # shares of a layer
ONCE_LEARNT = 0.95  # healthy training switches off and saturates many units
NARROW = 16  # in a layer with fewer units, most can be dead by chance


def check_units(subject: Subject) -> Finding | str:
    subject.require_finite()
    shares = []
    for name, op, outputs in _activations(subject):
        flat = IS_FLAT[op](outputs)
        if op == "relu":
            units = 2 if flat.ndim == 5 else flat.ndim - 1  # in images, the channels
            flat = flat.all(tuple(axis for axis in range(flat.ndim) if axis != units))
            limit = DEAD if flat.size >= NARROW else ONCE_LEARNT
            seen = f"In {name}, {flat.sum()} of {flat.size} units are 0 for every sample tried."
        else:
            limit = SATURATED
            seen = f"In {name}, {flat.mean():.0%} of the values lie on the flat ends of the curve."
        if flat.mean() > (ONCE_LEARNT if subject.has_learnt else limit):
            return _finding(op, seen)
        shares.append((flat.mean(), seen))
    if not shares:
        raise DoesNotApply("No ReLU, tanh or sigmoid lies between the layers.")
    return f"{max(shares)[1]} No layer has more."


def _finding(op: str, evidence: str) -> Finding:
    if op == "relu":
        cure = (
            "If training killed them, make the model again and lower the learning rate. If not, "
            "start from random weights and from biases near 0. `nn.LeakyReLU` cannot die."
        )
        return Finding(Problem.DEAD_UNITS, evidence, cure)
    cure = (
        "Start the layer before it with smaller weights, as `nn.init.xavier_normal` does. If "
        "training made them large, make the model again and lower the learning rate."
    )
    return Finding(Problem.SATURATED_UNITS, evidence, cure)


def _activations(subject: Subject) -> Iterator[tuple[str, str, Array]]:
    """Each hidden activation's name and op, and its outputs in several runs, stacked."""
    structure = subject.structure
    # After the last layer a flat value is an answer, such as a black pixel or a hinge loss of 0.
    hidden = structure.graph.tables.leading_to(id for x in structure.layers for id in x.data)
    for node in hidden:
        if node.op in IS_FLAT and node.outputs[0] in structure.from_weights:
            arrays = [x for run in subject.runs if (x := run.value(node.outputs[0])) is not None]
            if arrays and arrays[0].ndim > 1:
                yield name_of(node), node.op, np.stack(arrays)
    trace = subject.runs[0].trace
    checkpoints = set(structure.graph.nodes_of_type("checkpoint"))  # of a graph built by hand
    for outer in (step for step in trace.schedule if step.phase == "forward" and trace.ran(step)):
        if isinstance(loop := outer.operation, Scan) and loop.length:
            passes = [trace.iteration(outer.number, row) for row in loop.some_rows(4)]
            place = f"the loop of {outer.module or 'al.scan'}"
            for step in passes[0].schedule:
                yield from _in_body(step, passes, place)
        elif outer.node in checkpoints:
            yield from _in_body(outer, [trace], "a checkpoint")


def _in_body(
    step: NumberedStep, passes: list[Trace], place: str
) -> Iterator[tuple[str, str, Array]]:
    arrays = [x for each in passes if (x := each.arrays[step.output]) is not None]
    if step.op in IS_FLAT and arrays and arrays[0].ndim > 1:
        yield f"the {step.op} in {place}", step.op, np.stack(arrays)
