"""Compares a model's answers with a fixed guess, which ignores the input."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.graph.records import Node
from autograd_lab.training.checks.structure import REGRESSION
from autograd_lab.training.metrics import BINARY

TINY = 1e-30  # under a logarithm


class Score(NamedTuple):
    """Mean losses for one answer, whatever the program's loss sums, weighs or adds."""

    loss: float
    guess: float  # that of the best fixed guess
    least: float  # that of perfect answers, which is above 0 for soft labels
    classes: int  # 0 for regression

    @property
    def share_left(self) -> float:
        """1 for a model that is as good as the guess, and 0 for a perfect one."""
        room = self.guess - self.least
        return (self.loss - self.least) / room if room > 1e-9 * self.guess else math.nan


def by_answer(loss: Node, array: Array, scores: Array) -> Array:
    """Scores, targets or gradients, with each answer's numbers along the last axis."""
    if "axis" in loss.attributes and array.ndim == scores.ndim:
        return np.moveaxis(array, loss.attributes["axis"], -1)
    return array[..., None]


def counted_answers(loss: Node, scores: Array, target: Array, gradient: Array | None) -> Array:
    """False for the answers that the loss ignores, such as padding."""
    counted = np.ones(by_answer(loss, scores, scores).shape[:-1], bool)
    if target.ndim < scores.ndim:
        counted &= (target >= 0) & (target != loss.attributes.get("ignore_index"))
    if gradient is not None and loss.attributes["reduction"] == "none":
        counted &= by_answer(loss, gradient, scores).any(-1)
    return counted


def score(loss: Node, scores: Array, target: Array, counted: Array) -> Score:
    z = by_answer(loss, scores, scores)[counted].astype(float)
    t = by_answer(loss, target, scores)[counted].astype(float)
    if loss.op in REGRESSION:
        guesses = np.broadcast_to(np.atleast_1d(target).mean(0), target.shape)[counted]
        return Score(np.mean((z - t) ** 2), np.mean((guesses - t[:, 0]) ** 2), 0.0, 0)
    if loss.op == BINARY:  # two classes, of which the first scores 0
        z, t = np.hstack([0 * z, z]), np.hstack([1 - t, t])
    elif target.ndim < scores.ndim:
        t = (t == np.arange(z.shape[1])).astype(float)
    if loss.op == "cross_entropy":
        z = _log(z)
    log_p = np.maximum(z - np.logaddexp.reduce(z, axis=1, keepdims=True), -1 / TINY)
    mean, guess, least = (-(t * logs).sum(1).mean() for logs in (log_p, _log(t.mean(0)), _log(t)))
    return Score(mean, guess, least, classes=z.shape[1])


def _log(p: Array) -> Array:
    return np.log(p + TINY)
