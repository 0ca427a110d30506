"""One of the programs that a loop trains: its part of the data, and its measures."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.runtime.program import Program
from autograd_lab.training.batches import Batch
from autograd_lab.training.metrics import Evaluator, Score
from autograd_lab.training.samples import Samples

TRAIN, TEST = "the training data", "the test data"


class Learner:
    """`name` is "" for a program that trains alone. `shared` names the arrays of a tuple batch."""

    train: Samples  # all of it, or the first batches of a loader or of a transform
    test: Samples | None

    def __init__(self, program: Program, name: str = "", shared: Sequence[str] = ()) -> None:
        assert program.optimizer is not None
        self.program, self.optimizer, self.name = program, program.optimizer, name
        self.evaluator = Evaluator(program)
        self._needs, self._shared = program.needs("loss"), list(shared)
        self.fixed_part: float | None = None  # of a loss that sums over the samples

    def key(self, part: str, measure: str = "loss") -> str:
        """A name in the history, such as "train_loss" or "train_generator_loss"."""
        return "_".join(filter(None, (part, self.name, measure)))

    def share_of(self, batch: Batch) -> Batch:
        """The feeds that this program takes. Alone, it must take them all."""
        if not self.name:
            return batch
        if isinstance(batch, dict):
            return {name: batch[name] for name in self._needs if name in batch}
        named = dict(zip(self._shared, batch))
        if all(name in named for name in self._needs):
            return tuple(named[name] for name in self._needs)
        return batch[: len(self._needs)]

    def step(self, batch: Batch) -> float:
        feeds = self.share_of(batch)
        try:
            return self.program.step(*(feeds if isinstance(feeds, tuple) else [feeds]))
        except Exception as error:
            if self.name:
                error.add_note(f"This was in the program {self.name!r}.")
            raise

    def samples(self, batches: Sequence[Batch], name: str) -> Samples:
        """The first batch, joined with those of the others that have samples of the same shape."""
        name += f" of {self.name!r}" * bool(self.name)
        first, *others = (Samples(self.program, self.share_of(batch), name) for batch in batches)
        alike = [each for each in others if each.sample_shapes == first.sample_shapes]
        joined = {
            feed: np.concatenate([each.feeds[feed] for each in (first, *alike)], axis)
            for feed, axis in first.axes.items()
        }
        return Samples(self.program, first.feeds | joined, name) if others else first

    def study(self, train: Samples, test: Samples | None) -> None:
        """Try the program on the data, and find out what kind of loss it has."""
        self.train, self.test = train, test
        try:
            for samples in filter(None, (train, test)):
                self.evaluator.check(samples)
            self.fixed_part = self.evaluator.fixed_part(train) if train.axes else None
            self.has_accuracy = self.evaluator.has_right_answers(test or train)
        except ShapeError as error:
            error.add_note("The Trainer tried the model on a few samples. It must take any number.")
            raise

    @property
    def test_keys(self) -> list[str]:
        measures = ["loss", "accuracy"] if self.has_accuracy else ["loss"]
        return [self.key("test", measure) for measure in measures] if self.test else []

    def epoch_loss(self, losses: EpochLosses) -> float:
        """What the loss of the whole set would be, going by those of its batches."""
        if self.fixed_part is None:
            return losses.weighted_sum / losses.weight if losses.weight else math.nan
        return losses.sum - (losses.batches - 1) * self.fixed_part

    def measure(self, parts: Iterable[Samples]) -> dict[str, float]:
        """The loss and the accuracy of a test set that comes in one or more parts."""
        scores = [(self.evaluator.score(part), part.count) for part in parts]
        losses = EpochLosses()
        for score, count in scores:
            if score.answers or not math.isnan(score.loss):  # a batch of padding has no mean
                losses.add([score.loss], score.answers or count)
        results = [scores[0][0].loss if len(scores) == 1 else self.epoch_loss(losses)]
        if self.has_accuracy:
            results.append(Score.accuracy([score for score, _ in scores]))
        return dict(zip(self.test_keys, results))


class EpochLosses:
    """Running totals of the batches' losses."""

    def __init__(self) -> None:
        self.sum = self.weighted_sum = 0.0
        self.batches = self.weight = 0

    def add(self, losses: Sequence[float], weight: int) -> None:
        """Count some batches that each have this weight."""
        self.sum += (total := sum(losses))
        self.weighted_sum += total * weight
        self.batches += len(losses)
        self.weight += weight * len(losses)


def learners_for(given: Any) -> list[Learner]:
    """One for a program, or one for each entry of a dict of programs."""
    programs = dict(given) if isinstance(given, Mapping) else {"": given}
    if isinstance(given, (list, tuple)) or not programs:
        raise GraphError(
            'several programs go in a dict that names them, as in {"discriminator": first, '
            '"generator": second}'
        )
    for name, program in programs.items():
        if isinstance(given, Mapping) and not (isinstance(name, str) and name):
            raise GraphError(f"a program's name must be a string with some text, not {name!r}")
        if not isinstance(program, Program) or program.optimizer is None:
            raise GraphError(
                f"{name!r}: " * bool(name) + "training needs a program with an optimizer, such as "
                "al.compile(model, loss, optim.Adam(model.parameters()))"
            )
    shared = max((program.needs("loss") for program in programs.values()), key=len)
    return [Learner(program, name, shared) for name, program in programs.items()]
