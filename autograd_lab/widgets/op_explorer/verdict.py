"""Whether a user's gradient is right, over all that the explorer shows of it."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import numpy as np

from autograd_lab.checkers import gradcheck
from autograd_lab.checkers.differences import SMALL
from autograd_lab.checkers.report import Report
from autograd_lab.checkers.running import run
from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.markup import Html
from autograd_lab.widgets.op_explorer.specimen import Specimen

POINTS = 3 * SMALL


def verdict(specimen: Specimen, limits: tuple[float, float]) -> Html:
    """The checker's finding, and where it looked."""
    try:
        report = _check(specimen, limits)
    except Exception as error:  # such as an output that is no float, or the user's own assertion
        return markup.note(f"Not checked. {type(error).__name__}: {error}")
    if report is None:
        advice = "limits" if specimen.is_elementwise else "inputs"
        return markup.note(f"Not checked: the value is not finite. Pass other {advice}.")

    example, scope = report.counterexample, "at the inputs below"
    if specimen.is_elementwise:
        example = re.sub(r"^At \[.*?\], where", "Where", example)  # the reader sees no batch
        names = " and ".join(specimen.names[i] for i in specimen.varying)
        low, high = map(markup.number, limits)
        scope = f"for {names} from {low} to {high}, where the value is finite"
    if report:
        return markup.note(report.headline, f" Checked {scope}.", colour=markup.GREEN)
    return markup.note(report.headline, " ", example, colour=markup.VERMILION)


def _check(specimen: Specimen, limits: tuple[float, float]) -> Report | None:
    """The first report of a mistake, or else the last. None if there is nowhere to check."""
    report = None
    for batch in _batches(specimen, limits) if specimen.is_elementwise else [specimen.inputs]:
        if _is_finite(specimen, batch) and not (report := gradcheck(specimen.f, *batch)):
            break
    return report


def _batches(specimen: Specimen, limits: tuple[float, float]) -> list[list[Any]]:
    """Inputs that cover the limits, so few at a time that every element gets checked."""
    random = np.random.default_rng(0)
    low, high = limits
    inputs = [None if x is None else np.full(POINTS, x) for x in specimen.point]
    for position in specimen.varying:
        # One point in each stretch, and none on a round number, where kinks and poles tend to be.
        shares = (random.permutation(POINTS) + random.uniform(0.1, 0.9, POINTS)) / POINTS
        inputs[position] = low + (high - low) * shares

    def take(places: Array) -> list[Any]:
        return [None if x is None else np.asarray(x[places]) for x in inputs]

    alone = [take(np.full((1,) * specimen.output.ndim, place)) for place in range(POINTS)]
    if specimen.output.size == 1:  # code with an `if` takes one number at a time
        return alone
    inside = np.flatnonzero([_is_finite(specimen, point) for point in alone])
    return [take(inside[start : start + SMALL]) for start in range(0, inside.size, SMALL)]


def _is_finite(specimen: Specimen, inputs: list[Any]) -> bool:
    with suppress(ValueError, ArithmeticError):  # how the math module refuses a number
        return bool(np.isfinite(run(specimen.f, inputs)[0].value).all())
    return False
