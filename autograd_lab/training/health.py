"""Notices a run that has failed while every number stayed finite, and says so in words."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from autograd_lab.core.randomness import rewinding
from autograd_lab.training.answers import Answers
from autograd_lab.training.loop import Loop
from autograd_lab.training.samples import Samples

SAMPLES = 200
NEAR_GUESSING = 0.8  # a model that keeps this share of a guess's error has learnt next to nothing
RISEN = 1.1  # times an earlier loss
LARGE, ABSURD = 10, 1e8  # no usual first weight of a layer is large, and no useful one absurd

LOWER_THE_RATE = "Lower the learning rate and press Reset."
REBUILD = "Reset cannot go back before this trainer's first step: make the model again."


class Health:
    """Compares the model with a guess that ignores the input, on some training samples."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.answers = loop, Answers(loop)
        self.ruin = ""  # what was wrong with the weights before the first step
        self._first_loss = math.inf
        self._has_collapsed = False

    @property
    def cure(self) -> str:
        return REBUILD if self.ruin else LOWER_THE_RATE

    @np.errstate(all="ignore")
    def check_start(self) -> None:
        """Look at the weights that the run starts from. Once it has begun, this does nothing."""
        if self.loop.steps:
            return
        self._first_loss, self._has_collapsed, self.ruin = self._loss(), False, ""
        sizes = [(p.ndim, np.abs(p.value).max(initial=0)) for p in self.loop.optimizer.parameters]
        largest = np.max([size for _, size in sizes], initial=0)
        is_large = any(size > LARGE for ndim, size in sizes if ndim > 1)
        if not largest < ABSURD or (is_large and self._guessing()):
            self.ruin = (
                f"The weights look ruined before the first step: they reach {largest:.3g}, and the "
                f"loss is {self._first_loss:.3g}. An earlier run may have diverged. {REBUILD}"
            )

    @np.errstate(all="ignore")
    def warning(self) -> str:
        """What has gone wrong with the run, or "" if nothing has."""
        self.check_start()
        if not self.loop.epoch:
            return self.ruin
        if not (evidence := self._guessing()):
            self._has_collapsed = False
            return ""
        if self._is_constant():
            return (
                f"The model gives nearly every input the same answer: {evidence}. Unless its "
                f"weights all began at zero, its units have died or saturated. {self.cure}"
            )
        losses = self.loop.history["train_loss"]
        has_risen = self._loss() > RISEN * self._first_loss or losses[-1] > RISEN**2 * min(losses)
        self._has_collapsed |= has_risen  # kept, or the words would flicker with the loss
        if self._has_collapsed:
            return f"The loss rose, and the model has collapsed to chance: {evidence}. {self.cure}"
        return ""  # a slow start is no failure

    @cached_property
    def _samples(self) -> Samples:
        return Samples(self.loop.program, self.loop.train.spread(SAMPLES))

    def _loss(self) -> float:
        with rewinding():  # a dropout that is pinned on must not move the training's stream
            return self.loop.evaluator.measure(self._samples)["loss"]

    def _guessing(self) -> str:
        """The evidence that the model is hardly better than a guess, or "" if it is better."""
        if not self.answers.found().ends or self._samples.count < 2:
            return ""
        with rewinding():
            if self.loop.evaluator.cross_entropy:
                predicted, true, _ = self.loop.evaluator.classify(self._samples.feeds)
                error = np.mean(predicted != true)
                guess = 1 - np.unique(true, return_counts=True)[1].max() / true.size
                words = f"it is right on {1 - error:.0%}, and a fixed guess on {1 - guess:.0%}"
            elif self.answers.found().squared_error:
                results = self.answers.paired(self._samples.feeds)
                target = np.atleast_1d(results["target"]).astype(float)
                error, guess = np.mean((results["scores"] - target) ** 2), target.var(0).mean()
                words = f"its squared error is {error:.3g}, and a fixed guess's {guess:.3g}"
            else:  # of any other loss, we cannot tell what a guess would score
                return f"its loss is {self._loss():.3g}" if self._is_constant() else ""
        return words if guess > 0 and not error < NEAR_GUESSING * guess else ""

    def _is_constant(self) -> bool:
        with rewinding():
            scores = np.atleast_1d(self.answers.paired(self._samples.feeds)["scores"])
        is_by_sample = len(scores) == self._samples.count
        return is_by_sample and bool(np.mean(scores == np.median(scores, axis=0)) > 0.9)
