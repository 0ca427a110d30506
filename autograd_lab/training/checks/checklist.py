"""Runs every check, and puts causes before their symptoms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from autograd_lab.core.context import Setting
from autograd_lab.core.randomness import seed
from autograd_lab.errors import GraphError
from autograd_lab.runtime.program import Program
from autograd_lab.training.checks import data, gradients, leaks, learning_rate, losses, units
from autograd_lab.training.checks.report import DoesNotApply, Finding, Problem, TrainingReport
from autograd_lab.training.checks.subject import Subject
from autograd_lab.training.loop import whole_number
from autograd_lab.training.snapshot import rewinding_every_stream

# A check returns a finding or, if all is well, what it saw. Each may explain the later ones.
CHECKS: dict[str, Callable[[Subject], Finding | str]] = {
    "Separate samples": leaks.check_samples_are_separate,
    "Hidden target": leaks.check_target_is_hidden,
    "Input scale": data.check_input_scale,
    "Finite numbers": losses.check_finite,
    "Optimizer's parameters": gradients.check_optimizer,
    "Path to the loss": gradients.check_paths,
    "Gradients by depth": gradients.check_depth,
    "Units": units.check_units,
    "Zero gradients": gradients.check_zeros,
    "First loss": losses.check_first_loss,
    "Learning rate": learning_rate.check_learning_rate,
    "Fitting one batch": losses.check_one_batch,
    "Test rows": data.check_test_rows,
}

TRAINS_BADLY = {Problem.RATE_TOO_HIGH, Problem.RATE_TOO_LOW, Problem.CANNOT_FIT}
BAD_NUMBERS = {
    *TRAINS_BADLY,
    *(Problem.VANISHING_GRADIENTS, Problem.EXPLODING_GRADIENTS, Problem.NO_GRADIENT),
    *(Problem.DEAD_UNITS, Problem.SATURATED_UNITS, Problem.FIRST_LOSS, Problem.NOT_FINITE),
}
MAY_EXPLAIN = dict.fromkeys(BAD_NUMBERS | {Problem.UNSCALED_INPUTS}, BAD_NUMBERS) | {
    Problem.SAMPLES_LEAK: TRAINS_BADLY | {Problem.SEES_TARGET},
    Problem.NOT_IN_OPTIMIZER: TRAINS_BADLY | {Problem.NO_GRADIENT},  # a layer was replaced
    Problem.NO_GRADIENT: TRAINS_BADLY,
    Problem.FIRST_LOSS: TRAINS_BADLY,
    Problem.RATE_TOO_LOW: set(),
}


def check_training(
    program: Program, train: Any, test: Any = None, *, batch_size: int = 32
) -> TrainingReport:
    """Look for the usual mistakes in a model, its optimizer and its data. It changes nothing.

    `train` and `test` are what `al.Trainer` takes. The report is truthy when all is well.

    >>> al.seed(0)
    >>> X, labels = al.datasets.digits().train
    >>> model = nn.Linear(64, 10)
    >>> program = al.compile(model, al.softmax_cross_entropy, optim.Adam(model.parameters()))
    >>> print(al.check_training(program, (255 * X, labels)).findings[0].name)
    unscaled inputs
    """
    if not isinstance(program, Program) or program.optimizer is None:
        raise GraphError(
            "check_training needs one program with an optimizer, such as "
            "al.compile(model, loss, optim.Adam(model.parameters()))"
        )
    batch_size = whole_number("batch_size", batch_size, least=1)
    findings, passed, skipped = [], {}, {}
    with rewinding_every_stream(), np.errstate(all="ignore"), Setting(checkpointing=False):
        seed(0)  # the same model always gets the same report
        subject = Subject(program, train, test, batch_size)
        for name, check in CHECKS.items():
            try:
                result = check(subject)
            except DoesNotApply as reason:
                skipped[name] = str(reason)
                continue
            if isinstance(result, Finding):
                findings.append(result)
            else:
                passed[name] = result
    return TrainingReport(_causes_first(findings, subject.optimizer.steps > 0), passed, skipped)


def _causes_first(findings: list[Finding], has_stepped: bool) -> tuple[Finding, ...]:
    # Once training has begun, a high rate has had the time to ruin the weights.
    rate = next((each for each in findings if each.name is Problem.RATE_TOO_HIGH), None)
    if rate and has_stepped:
        others = [each for each in findings if each is not rate]
        numbers = [each for each in others if each.name in BAD_NUMBERS]
        findings = [*(each for each in others if each not in numbers), rate, *numbers]
    causes: list[Finding] = []
    symptoms = []
    for finding in findings:
        if cause := next((c for c in causes if finding.name in MAY_EXPLAIN.get(c.name, ())), None):
            symptoms.append(replace(finding, follows_from=cause.name))
        else:
            causes.append(finding)
    return (*causes, *symptoms)
