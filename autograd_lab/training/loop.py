"""The one training loop. `fit` and the live widget both call `advance`."""

from __future__ import annotations

import math
import operator
from collections import defaultdict, deque
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

from autograd_lab.core.arrays import Array
from autograd_lab.core.randomness import generator, rewinding
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.runtime.program import Program
from autograd_lab.training.curve import Curve
from autograd_lab.training.history import History
from autograd_lab.training.metrics import Evaluator
from autograd_lab.training.samples import Feeds, Samples
from autograd_lab.training.snapshot import Start

Callback = Callable[[History], object]

GATHERED_BYTES = 2**19  # of samples at a time: few calls, and no second copy of a large set
EARLIER_RUNS = 5


class Run(NamedTuple):
    """A run that was reset: the settings that it was trained with in words, and its curves."""

    settings: str
    curves: dict[str, Curve]


class Loop:
    """Steps through shuffled batches, and can stop and go on between any two steps.

    `callback(history)` is called after each epoch, and stops the run by returning True.

    >>> x, y, w = al.input("x", (None,)), al.target("y", (None,)), al.parameter(0.0)
    >>> program = al.Graph(loss=al.mse_loss(w * x, y)).compile(optim.SGD([w], lr=0.25))
    >>> loop = Loop(program, ([1, 1, 1, 1], [8, 8, 8, 8]), batch_size=2)
    >>> loop.advance(epochs=1), loop.steps, float(w), loop.history["train_loss"]
    (False, 2, 6.0, [40.0])
    """

    def __init__(
        self,
        program: Program,
        train: Any,
        test: Any = None,
        batch_size: int = 32,
        callback: Callback | None = None,
    ) -> None:
        if not isinstance(program, Program) or program.optimizer is None:
            raise GraphError(
                "training needs a program with an optimizer, such as "
                "al.compile(model, loss, optim.Adam(model.parameters()))"
            )
        self.program, self.optimizer = program, program.optimizer
        self.batch_size, self.callback = batch_size, checked_callback(callback)
        self.train = Samples(program, train, "the training data")
        self.test = None if test is None else Samples(program, test, "the test data")
        self.evaluator = Evaluator(program)
        try:
            with rewinding():
                for samples in filter(None, (self.train, self.test)):
                    self.evaluator.check(samples)
                self._fixed_part = (
                    self.evaluator.fixed_part(self.train) if self.train.axes else None
                )
        except ShapeError as error:
            error.add_note("The Trainer tried the model on a few samples. It must take any number.")
            raise
        self.earlier_runs: deque[Run] = deque(maxlen=EARLIER_RUNS)
        self._normalizes_batches = bool(program.graph.nodes_of_type("batch_norm"))
        self._clear()

    def _clear(self) -> None:
        tested = [f"test_{name}" for name in self.evaluator.names] if self.test else []
        self.history = History({name: [] for name in ["train_loss", *tested]})
        # The history's measures and "batch_loss", against epochs, in bounded memory.
        self.curves: dict[str, Curve] = defaultdict(Curve)
        self.steps = self.epoch = 0  # how many are finished
        self.position = 0  # how many samples this epoch has used
        self._order: Array | None = None
        self._loss_sum = 0.0
        self._start: Start | None = None
        self._rates: list[str] = []  # the learning rates and the batch sizes that took steps
        self._sizes: list[str] = []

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

        An epoch that has begun counts as the first. An error leaves the last whole step's state.
        """
        last_step, last_epoch = self.steps + steps, self.epoch + epochs
        deadline = perf_counter() + seconds
        while self.steps < last_step and self.epoch < last_epoch:
            if self.position < self.train.count:
                self._take_steps(last_step - self.steps, deadline)
            if self.position == self.train.count:
                self._finish_epoch()
                if self.callback and self.callback(self.history):
                    break
            if perf_counter() >= deadline:
                return self.steps < last_step and self.epoch < last_epoch
        return False

    def next_batch(self) -> Feeds:
        """The batch that the next step takes. Looking at it changes nothing."""
        with rewinding():
            order = self._shuffled() if self._order is None else self._order
        start = self.position % self.train.count
        return self.train.take(order[start : start + self._next_batches(start)[0]])

    def reset(self) -> None:
        """Go back to just before this run's first step. Its curves join `earlier_runs`."""
        if self._start is not None:
            self._start.restore()
        if self.steps:
            rate = (
                "scheduled lr" if self._rates == ["scheduled"] else f"lr {' → '.join(self._rates)}"
            )
            settings = f"{rate}, batch {' → '.join(self._sizes)}" if self.train.axes else rate
            self.earlier_runs.append(Run(settings, self.curves))
        self._clear()

    def _shuffled(self) -> Array:
        return generator.permutation(self.train.count)

    def _next_batches(self, start: int) -> tuple[int, int]:
        """The size of the batch at `start`, and how many in a row have that size."""
        size, left = self.batch_size, self.train.count - start
        count, rest = divmod(left, size)
        if rest == 1 and self._normalizes_batches:  # one sample has no variance: join the last two
            count -= 1
        return (size, count) if count > 0 else (left, 1)

    def _take_steps(self, limit: float, deadline: float) -> None:
        if self._start is None:
            self._start = Start(self.program, self.next_batch())
        if self._order is None:
            self._order = self._shuffled()
            if self._fixed_part is not None:  # a penalty changes with the weights
                with rewinding():
                    self._fixed_part = self.evaluator.fixed_part(self.train) or 0.0
        size, count = self._next_batches(self.position)
        fitting = 1 + GATHERED_BYTES // (size * self.train.bytes_per_sample + 1)
        rows = self._order[self.position : self.position + size * int(min(count, fitting, limit))]
        losses: list[float] = []
        step, record = self.program.step, losses.append
        try:
            with self.evaluator.naming_the_row(self.train, rows):
                for batch in self.train.batches(rows, size):
                    record(step(*batch))
                    if perf_counter() >= deadline:
                        break
        finally:
            self._count_steps(losses, size)

    def _count_steps(self, losses: list[float], size: int) -> None:
        total = self.train.count
        if (fixed := self._fixed_part) is not None:  # each batch stands for the whole set
            losses = [fixed + (loss - fixed) * total / size for loss in losses]
        self.curves["batch_loss"].extend(self.epoch + self.position / total, size / total, losses)
        self._loss_sum += sum(losses) * size
        self.position += size * len(losses)
        self.steps += len(losses)
        if losses:
            lr = self.optimizer.lr
            _note(self._rates, "scheduled" if callable(lr) else f"{lr:.3g}")
            _note(self._sizes, str(self.batch_size))

    def _finish_epoch(self) -> None:
        measures = {"train_loss": self._loss_sum / self.train.count}
        if self.test:
            measures |= {f"test_{k}": v for k, v in self.evaluator.measure(self.test).items()}
        self.epoch += 1
        self.position, self._order, self._loss_sum = 0, None, 0.0
        for name, value in measures.items():
            self.history[name].append(value)
            self.curves[name].add(self.epoch, value)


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
