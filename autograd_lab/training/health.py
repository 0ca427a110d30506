"""Notices a run that has failed while every number stayed finite, and says so in words."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from autograd_lab.core.randomness import rewinding, seed
from autograd_lab.training.answers import Answers
from autograd_lab.training.loop import Loop
from autograd_lab.training.metrics import IGNORED
from autograd_lab.training.samples import Samples

SAMPLES = 200
NEAR_GUESSING = 0.8  # a model that keeps this share of a guess's error has learnt next to nothing
KNOWING = 0.9  # times the cross-entropy of a guess that knows only how common each class is
RISEN = 1.1  # times an earlier loss
LARGE, ABSURD = 10, 1e8  # no usual first weight of a layer is large, and no useful one absurd
STALL_EPOCHS, STALLED = 3, 0.97  # over so many epochs, a stalled loss keeps this share

STALL = "Training has stalled: the loss has stopped falling, and the model has learnt little."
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
        weights = (p for learner in self.loop.learners for p in learner.optimizer.parameters)
        sizes = [(p.ndim, np.abs(p.value).max(initial=0)) for p in weights]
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
        losses = self.loop.history[self.loop.learner.key("train")]
        has_risen = self._loss() > RISEN * self._first_loss or losses[-1] > RISEN**2 * min(losses)
        self._has_collapsed |= has_risen  # kept, or the words would flicker with the loss
        if self._has_collapsed:
            return f"The loss rose, and the model has collapsed to chance: {evidence}. {self.cure}"
        return ""  # a slow start is no failure

    @np.errstate(all="ignore")
    def has_stalled(self) -> bool:
        """Whether the loss has stopped falling, although the model has learnt next to nothing."""
        losses = self.loop.history[self.loop.learner.key("train")]
        if self._has_rivals or len(losses) <= STALL_EPOCHS:
            return False
        if _has_fallen(losses[-1 - STALL_EPOCHS], losses[-1]):
            return False
        if self.loop.learner.has_accuracy or self.answers.found().squared_error:
            return bool(self._guessing())
        return not _has_fallen(self._first_loss, self._loss())

    @property
    def _has_rivals(self) -> bool:
        """Programs that train against each other, as a GAN's do, are at chance when all is well."""
        return len(self.loop.learners) > 1

    @cached_property
    def _samples(self) -> Samples:
        return Samples(self.loop.program, self.loop.train.spread(SAMPLES))

    def _loss(self) -> float:
        with rewinding():  # a dropout that is pinned on must not move the training's stream
            seed(0)  # the same noise each time, so that a change is the model's
            return self.loop.evaluator.measure(self._samples)["loss"]

    def _guessing(self) -> str:
        """The evidence that the model is hardly better than a guess, or "" if it is better."""
        if self._has_rivals or not self.answers.found().ends or self._samples.count < 2:
            return ""
        with rewinding():
            if self.loop.learner.has_accuracy:
                predicted, true, _ = self.loop.evaluator.classify(self._samples.feeds)
                predicted, true = predicted[true != IGNORED], true[true != IGNORED]
                shares = np.unique(true, return_counts=True)[1] / true.size
                # Even a good language model gets most tokens wrong. Its loss shows what it knows.
                entropy = -np.sum(shares * np.log(shares))
                if true.size > self._samples.count and self._loss() < KNOWING * entropy:
                    return ""
                error, guess = np.mean(predicted != true), 1 - shares.max(initial=0)
                words = f"it is right on {1 - error:.0%}, and a fixed guess on {1 - guess:.0%}"
            elif self.answers.found().squared_error and not self.loop.evaluator.cross_entropy:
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
        if len(scores) != self._samples.count:
            return False
        # Whole answers are compared, since padding or a black border is the same in all of them.
        is_usual = (scores == np.median(scores, axis=0)).reshape(len(scores), -1).all(1)
        return bool(is_usual.mean() > 0.9)


def _has_fallen(before: float, now: float) -> bool:
    """Whether a loss, which may be negative, is clearly lower than it was."""
    return now < before - (1 - STALLED) * abs(before)
