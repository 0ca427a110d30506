"""The one training loop. `fit` and the live widget both call `advance`."""

from __future__ import annotations

import copy
import math
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any, NamedTuple

from autograd_lab.core.randomness import rewinding
from autograd_lab.runtime.program import Program
from autograd_lab.training.batches import Batch, Transform, size_of, transformed
from autograd_lab.training.curve import Curve
from autograd_lab.training.history import History
from autograd_lab.training.intake import Intake
from autograd_lab.training.learner import EpochLosses, Learner, learners_for
from autograd_lab.training.own_metrics import Metrics, checked_metrics, measure_metrics
from autograd_lab.training.rates import Rates
from autograd_lab.training.samples import Feeds
from autograd_lab.training.snapshot import OtherStreams, Start, rewinding_every_stream
from autograd_lab.training.sources import Shuffler

Callback = Callable[[History], object]

GATHERED_BYTES = 2**19  # of samples at a time: few calls, and no second copy of a large set
EARLIER_RUNS = 5


class Run(NamedTuple):
    """A run that was reset: the settings that it was trained with in words, and its curves."""

    settings: str
    curves: dict[str, Curve]


class Loop:
    """Steps through batches, and can stop and go on between any two steps.

    `callback(history)` is called after each epoch, and stops the run by returning True. With a
    dict of programs, `program`, `optimizer`, `evaluator`, `train` and `test` are the first one's.

    >>> x, y, w = al.input("x", (None,)), al.target("y", (None,)), al.parameter(0.0)
    >>> program = al.Graph(loss=al.mse_loss(w * x, y)).compile(optim.SGD([w], lr=0.25))
    >>> loop = Loop(program, ([1, 1, 1, 1], [8, 8, 8, 8]), batch_size=2)
    >>> loop.advance(epochs=1), loop.steps, float(w), loop.history["train_loss"]
    (False, 2, 6.0, [40.0])
    """

    def __init__(
        self,
        program: Program | Mapping[str, Program],
        train: Any,
        test: Any = None,
        batch_size: int = 32,
        callback: Callback | None = None,
        *,
        transform: Transform | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        self.learners = learners_for(program)
        self.batch_size, self.callback = batch_size, checked_callback(callback)
        self.metrics = checked_metrics(metrics, test is not None)
        if taken := [n for n in self.metrics if f"test_{n}" in self._loss_keys("test")]:
            raise ValueError(f"the history already has 'test_{taken[0]}': rename that metric")
        with rewinding_every_stream():
            self.data = Intake(self.learners, train, test, self.batch_size, transform)
        self._focus_on(self.learners[0])
        self.earlier_runs: deque[Run] = deque(maxlen=EARLIER_RUNS)
        self._clear()

    def _focus_on(self, learner: Learner) -> None:
        self.learner, self.program, self.optimizer = learner, learner.program, learner.optimizer
        self.evaluator, self.train, self.test = learner.evaluator, learner.train, learner.test

    def focused_on(self, learner: Learner) -> Loop:
        """The loop with another of its programs as `program`. It is only for looking at."""
        twin = copy.copy(self)
        twin._focus_on(learner)
        return twin

    def _loss_keys(self, part: str) -> list[str]:
        return [learner.key(part) for learner in self.learners]

    def _clear(self) -> None:
        tested = [key for learner in self.learners for key in learner.test_keys]
        keys = [*self._loss_keys("train"), *tested, *(f"test_{name}" for name in self.metrics)]
        self.history = History({key: [] for key in keys})
        # The history's measures and "batch_loss", against epochs, in bounded memory.
        self.curves: dict[str, Curve] = defaultdict(Curve)
        self.steps = self.epoch = 0  # how many are finished
        self._counts_in_steps = False  # the batch curves do, until an epoch's length is known
        self._starts: list[Start | OtherStreams] = []
        self._rates: list[str] = []  # the learning rates and the batch sizes that took steps
        self._sizes: list[str] = []
        self._begin_epoch()

    def _begin_epoch(self) -> None:
        self.data.source.restart()
        self._has_begun = False
        self._losses = [EpochLosses() for _ in self.learners]
        self._unfinished: Unfinished | None = None

    @property
    def position(self) -> int:
        """How many samples this epoch has used."""
        return self.data.source.position

    @property
    def progress(self) -> float | None:
        """The share of this epoch that is done, or None while its length is unknown."""
        count = self.data.source.count
        return None if count is None else min(self.position / count, 1)

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self._batch_size = whole_number("batch_size", size, least=1)

    def advance(
        self, steps: float = math.inf, epochs: float = math.inf, seconds: float = math.inf
    ) -> bool:
        """Train until one of the limits is reached. Returns False at the limit of steps or epochs
        or when the callback stops the run, and True when only the time ran out.

        An epoch that has begun counts as the first. A program whose step raises is unchanged, and
        training goes on with that program.
        """
        last_step, last_epoch = self.steps + steps, self.epoch + epochs
        deadline, source = perf_counter() + seconds, self.data.source
        while self.steps < last_step and self.epoch < last_epoch:
            if not self._has_begun:
                self._prepare()
            if not source.is_finished():
                if self.data.is_plain:
                    self._take_steps(last_step - self.steps, deadline)
                else:
                    self._take_turns()
            if source.is_finished():
                self._finish_epoch()
                if self.callback and self.callback(self.history):
                    break
            if perf_counter() >= deadline:
                return self.steps < last_step and self.epoch < last_epoch
        return False

    def next_batch(self, learner: Learner | None = None) -> Feeds:
        """A program's feeds in the next step. Looking at them changes nothing."""
        source = self.data.source
        with rewinding_every_stream():
            if self._unfinished:
                batch = self._unfinished.batch
            else:
                source = source if source.position and not source.is_finished() else source.fresh()
                batch = transformed(source.next_batch(self.batch_size), self.data.transform)
        return (learner or self.learner).samples([batch], "the next batch").feeds

    def reset(self) -> None:
        """Go back to just before this run's first step. Its curves join `earlier_runs`."""
        for start in self._starts:
            start.restore()
        if self.steps:
            rate = (
                "scheduled lr" if self._rates == ["scheduled"] else f"lr {' → '.join(self._rates)}"
            )
            size = f", batch {' → '.join(self._sizes)}" * self.data.is_cut
            if self.progress is not None:  # otherwise its curves are not measured in epochs
                self.earlier_runs.append(Run(rate + size, self.curves))
        self._clear()

    def snapshots(self) -> list[Start]:
        """All that a step could change, as it is now."""
        return [
            Start(each.program, each.train.spread(self.samples_per_step)) for each in self.learners
        ]

    @property
    def samples_per_step(self) -> int:
        """The batch size, which a loader chooses for itself."""
        return self.batch_size if self.data.is_cut else self.data.first_batch_size

    def _prepare(self) -> None:
        if not self._starts:
            self._starts = [*self.snapshots()]
            self._starts += [OtherStreams()] if self.data.runs_users_code else []
        for learner in self.learners:
            if learner.fixed_part is not None:  # a penalty changes with the weights
                with rewinding():
                    learner.fixed_part = learner.evaluator.fixed_part(learner.train) or 0.0
        self._has_begun = True

    def _take_steps(self, limit: float, deadline: float) -> None:
        """The quick way, for one program on arrays: many steps with next to nothing in between."""
        source = self.data.source
        assert isinstance(source, Shuffler)
        size, count = source.next_sizes(self.batch_size)
        fitting = 1 + GATHERED_BYTES // (size * self.train.bytes_per_sample + 1)
        rows = source.next_rows(size * int(min(count, fitting, limit)))
        losses: list[float] = []
        step, record = self.program.step, losses.append
        try:
            with self.evaluator.naming_the_row(self.train, rows):
                for batch in self.train.batches(rows, size):
                    record(step(*batch))
                    if perf_counter() >= deadline:
                        break
        finally:
            if losses:
                self._count_steps([losses], size)

    def _take_turns(self) -> None:
        """One step, in which each program in turn trains on the same batch."""
        if self._unfinished is None:
            given = self.data.source.next_batch(self.batch_size)
            step = Unfinished(transformed(given, self.data.transform), size_of(given), [])
        else:
            step = self._unfinished
        batch, size, losses = step
        for learner in self.learners[len(losses) :]:
            losses.append(learner.step(batch))
            self._unfinished = step
        self._unfinished = None
        self._count_steps([[loss] for loss in losses], size)

    def _count_steps(self, losses: list[list[float]], size: int) -> None:
        """Record steps on batches of one size. `losses` has a list for each program."""
        source, steps = self.data.source, len(losses[0])
        for learner, own, totals in zip(self.learners, losses, self._losses):
            totals.add(own, size)
            curve = self.curves[learner.key("batch")]
            if (progress := self.progress) is None or source.count is None:
                curve.extend(self.steps, 1, own)
                continue
            if (fixed := learner.fixed_part) is not None:  # each batch stands for the whole set
                own = [fixed + (loss - fixed) * source.count / size for loss in own]
            curve.extend(self.epoch + progress, size / source.count, own)
        self._counts_in_steps = source.count is None
        source.move_on(size * steps)
        self.steps += steps
        rates = (Rates(learner.optimizer).lr for learner in self.learners)
        _note(self._rates, "/".join("scheduled" if callable(lr) else f"{lr:.3g}" for lr in rates))
        _note(self._sizes, str(self.batch_size))

    def _finish_epoch(self) -> None:
        measures = {
            learner.key("train"): learner.epoch_loss(losses)
            for learner, losses in zip(self.learners, self._losses)
        }
        for learner in self.learners if self.test else ():
            measures |= learner.measure(self.data.test_parts(learner))
        if self.metrics:
            with rewinding_every_stream():
                parts = self.data.test_parts(self.learner)
                measures |= measure_metrics(self.metrics, self.learner, parts)
        if self._counts_in_steps:
            self._redraw_in_epochs()
        self.epoch += 1
        self._begin_epoch()
        for name, value in measures.items():
            self.history[name].append(value)
            self.curves[name].add(self.epoch, value)

    def _redraw_in_epochs(self) -> None:
        """Now that the first epoch's length is known, its batches can be placed in it."""
        for learner in self.learners:
            height = 1 if learner.fixed_part is None else self.steps
            self.curves[learner.key("batch")].stretch(1 / self.steps, height)


class Unfinished(NamedTuple):
    """A step in which some programs have had their turn, and the next one raised an error."""

    batch: Batch
    size: int
    losses: list[float]


def _note(values: list[str], value: str) -> None:
    """Add a setting if it is new. Of a long series, keep the start and the end."""
    if values[-1:] != [value]:
        values.append(value)
    if len(values) > 4:
        values[2:-1] = ["…"]


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, but is {value!r}")
    return operator.index(value)


def checked_callback(callback: Callback | None) -> Callback | None:
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the history, but is {callback!r}")
    return callback
