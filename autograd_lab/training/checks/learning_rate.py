"""Checks the learning rate by experiment: the same few steps, at rates ten times apart."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.training.checks.report import DoesNotApply, Finding, Problem
from autograd_lab.training.checks.subject import Subject
from autograd_lab.training.checks.trials import copy_of

STEPS, LAST = 40, 10  # a run is judged by the mean loss of its last steps
STILL = 1e-12  # a factor at which nothing is learnt
CLEAR = 0.1  # a difference in loss matters if it is this share of an untrained model's loss
CRAWL = 0.01  # a rate is far too low if it makes this share of the progress that another makes


def check_learning_rate(subject: Subject) -> Finding | str:
    if subject.structure.is_adversarial:
        raise DoesNotApply("It looks like part of a GAN, where a lower loss may be no better.")
    trials = subject.trials(copy_of(subject.optimizer))
    batches = [subject.train.batches[i % len(subject.train.batches)] for i in range(STEPS)]
    groups = trials.optimizer.param_groups
    rates = [_peak(group["lr"]) for group in groups]
    rate = max(rates)
    if rate == 0:
        return Finding(Problem.RATE_TOO_LOW, "The learning rate is 0.", "Set `lr` above 0.")

    @functools.cache
    def loss_at(factor: float) -> float:
        for group, each in zip(groups, rates):
            group["lr"] = factor * each
        with trials.undone():
            return float(np.mean(trials.train(batches)[-LAST:]))

    start, end = loss_at(STILL), loss_at(1)
    clear = CLEAR * max(abs(start), abs(subject.blank_loss))
    outcome = f"take the loss from {start:.3g} to {end:.3g}" if end < math.inf else "overflow"
    seen = f"At lr={rate:.3g}, {STEPS} steps {outcome}."

    def finding(problem: Problem, factor: float) -> Finding:
        evidence = f"{seen} At lr={rate * factor:.3g}, they take it to {loss_at(factor):.3g}."
        others = " Scale the rates of the other groups alike." * (len(set(rates)) > 1)
        return Finding(
            problem, evidence, f"Try a learning rate near `{rate * factor:.1g}`.{others}"
        )

    if start - end < abs(start) / 2:
        lower = _best_factor(loss_at, 0.1, start)
        is_better = end - loss_at(lower) > 2 * clear and start - end < (start - loss_at(lower)) / 2
        if is_better and loss_at(lower) < start + clear:
            return finding(Problem.RATE_TOO_HIGH, lower)
    if abs(start - end) < CRAWL * abs(start):
        higher = _best_factor(loss_at, 10, start)
        progress = start - loss_at(higher)
        # A run this short may still be on a plateau. Then less progress counts, at a wider gap.
        is_clear = progress > clear or (higher >= 10_000 and progress > clear / 10)
        if higher >= 100 and is_clear and start - end < CRAWL * progress:
            return finding(Problem.RATE_TOO_LOW, higher)
    return seen


def _best_factor(loss_at: Callable[[float], float], ratio: float, start: float) -> float:
    """Go on multiplying the rate by `ratio` until that makes things clearly worse."""
    best = ratio
    for power in range(2, 9):
        factor = ratio**power
        if loss_at(factor) < loss_at(best) or math.isinf(loss_at(best)):
            best = factor
        elif loss_at(best) < start - 0.05 * abs(start) or math.isinf(loss_at(factor)):
            break
        if ratio < 1 and abs(loss_at(factor) - start) < CRAWL * abs(start) and power > 2:
            break  # lower rates would learn nothing at all
    return best


def _peak(rate: Any) -> float:
    """A schedule is judged by its top, since it is low on purpose in its warm-up and at its end."""
    if not callable(rate):
        return float(rate)
    peak = rate(0)
    for step in (2**power for power in range(14)):
        try:
            if (later := rate(step)) < peak:
                break
        except LookupError:  # a list of rates has ended
            break
        peak = later
    return float(peak)
