"""Checks of the loss: that it is finite, starts where it should, and can be brought down."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.graph.records import Node
from autograd_lab.training.checks.report import DoesNotApply, Finding, Problem
from autograd_lab.training.checks.scoring import score
from autograd_lab.training.checks.structure import REGRESSION
from autograd_lab.training.checks.subject import Subject
from autograd_lab.training.samples import Feeds

RATES = (0.01, 0.001, 0.1)  # of Adam, so that the user's own rate plays no part
ROUNDS, STEPS_PER_ROUND = 15, 20
WEIGHTS_PER_SAMPLE = 8
FITTED, IMPROVED = 0.3, 0.9  # shares of a guess's loss


def check_finite(subject: Subject) -> Finding | str:
    if subject.is_finite:
        return "The loss and all gradients are finite."
    causes = (run.trace.first_nonfinite() for run in subject.runs)
    return Finding(
        Problem.NOT_FINITE,
        str(next(filter(None, causes), "A weight is NaN or infinite.")),
        "Keep the input of each logarithm, root and division away from 0, as in "
        "`al.sqrt(x + 1e-8)`. If an earlier run diverged, make the model again.",
    )


def check_first_loss(subject: Subject) -> Finding | str:
    subject.require_finite()
    if (now := subject.score) is None:
        raise DoesNotApply("It needs a cross-entropy or a squared error against the data.")
    if now.classes:
        expected = math.log(now.classes)
        is_high = now.loss > 2 * expected + 0.5
        seen = (
            f"The cross-entropy is {now.loss:.3g}. Equal odds for all {now.classes} classes "
            f"would give ln {now.classes} = {expected:.3g}."
        )
        seen += " The model has learnt something already." * subject.has_learnt
        cure = "The model is confidently wrong. Start its last layer with smaller weights."
    else:
        is_high = now.loss > max(10 * now.guess, 1000)
        seen = f"The squared error is {now.loss:.3g}. The mean target would give {now.guess:.3g}."
        cure = "Standardise the targets, as in `(y - mean) / std`, and start with small weights."
    if subject.optimizer.steps:
        cure += " If training made the loss this high, make the model again and lower the rate."
    return Finding(Problem.FIRST_LOSS, seen, cure) if is_high else seen


def check_one_batch(subject: Subject) -> Finding | str:
    """A sound model can learn a few samples by heart."""
    subject.require_finite()
    count, loss = subject.train.count(subject.batch), subject.evaluated.comparison
    if count < 2:
        raise DoesNotApply("The data is not made of separate samples.")
    if _has_rewards(subject):
        raise DoesNotApply("The loss rewards some targets and punishes others, as in REINFORCE.")
    if loss is None or subject.structure.from_noise:
        return _check_loss_falls(subject)
    rows = _rows_to_learn(subject, loss)
    batch = subject.train.take(subject.batch, np.resize(rows, count))  # the size that is compiled
    run = subject.run(batch)
    counted = run.compared(subject.structure.comparison or loss)[2]

    def share_left() -> float:
        answers = subject.answers(batch)
        return score(loss, answers["scores"], answers["target"], counted).share_left

    if math.isnan(share_left()):
        raise DoesNotApply("The samples that were tried all have the same target.")
    # In a sequence, equal beginnings go on in different ways, so some of the loss must stay.
    goal = IMPROVED if counted.size > count and loss.op not in REGRESSION else FITTED
    best = _lowest(subject, batch, share_left, goal)
    if best < goal:
        return f"On {len(rows)} samples, the loss fell below {goal:.0%} of a fixed guess's."
    return _cannot_fit(
        f"On {len(rows)} samples, {ROUNDS * STEPS_PER_ROUND} steps left the loss at {best:.1%} of "
        f"a fixed guess's, at the best of {len(RATES)} rates. It should fall below {goal:.0%}."
    )


def _has_rewards(subject: Subject) -> bool:
    loss = subject.structure.comparison
    weights = subject.runs[0].gradient(loss.outputs[0]) if loss else None
    return weights is not None and bool(weights.min() < 0 < weights.max())


def _check_loss_falls(subject: Subject) -> Finding | str:
    """The lowest value of the user's own loss is unknown, so any clear fall will do."""
    start = max(subject.runs[0].loss, subject.blank_loss)
    goal = start - (1 - IMPROVED) * abs(start)
    count = subject.train.count(subject.batch)
    batch = subject.train.take(subject.batch, np.arange(count) % 2)
    best = _lowest(subject, batch, lambda: subject.run(batch).loss, goal)
    seen = f"On 2 samples, trial runs brought the loss to {best:.3g}. Untrained, it is {start:.3g}."
    return seen if best < goal else _cannot_fit(seen)


def _cannot_fit(evidence: str) -> Finding:
    return Finding(
        Problem.CANNOT_FIT,
        evidence,
        "More data or more epochs will not help. Look for a missing activation between layers, an "
        "activation after the last one, a very narrow layer, an input that is never used, or a "
        "wrong sign in the loss.",
    )


def _rows_to_learn(subject: Subject, loss: Node) -> Array:
    """Samples that the model can tell apart, with targets that differ, and few for its size."""
    count, answers = subject.train.count(subject.batch), subject.answers(subject.batch)
    most = sum(weight.size for weight in subject.trainable) // WEIGHTS_PER_SAMPLE
    most = min(max(most, 2), 4 if loss.op in REGRESSION else 12)  # noise is slow to learn by heart
    if any(x.shape[:1] != (count,) for x in answers.values()):
        return np.arange(min(most, count))
    rows = np.unique(answers["scores"].reshape(count, -1), axis=0, return_index=True)[1]
    rows = np.sort(rows) if len(rows) >= min(most, 4) else np.arange(count)
    targets = answers["target"].reshape(count, -1)[rows]
    by_target = rows[np.lexsort(targets.T)]
    return np.take(by_target, np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int))


def _lowest(subject: Subject, batch: Feeds, measure: Callable[[], float], goal: float) -> float:
    """Train on one batch at several rates, until the measure is below the goal."""
    trials, best = subject.trials(), measure()
    for rate in RATES:
        trials.optimizer.lr = rate
        with trials.undone():
            for _ in range(ROUNDS):
                if best < goal or math.isinf(trials.train([batch] * STEPS_PER_ROUND)[-1]):
                    break
                best = min(best, measure())
    return best
