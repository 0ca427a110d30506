"""`al.Trainer`: the training loop, with a blocking `fit` and a live view."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from autograd_lab.errors import GraphError
from autograd_lab.runtime.program import Program
from autograd_lab.training import History, Loop, fitting
from autograd_lab.training.batches import Transform
from autograd_lab.training.health import STALL, Health
from autograd_lab.training.loop import Callback, checked_callback, whole_number
from autograd_lab.training.own_metrics import Metrics
from autograd_lab.widgets.panels.columns import column_names

if TYPE_CHECKING:
    from autograd_lab.training.checks import TrainingReport
    from autograd_lab.widgets.trainer_view import TrainerView

_in_charge: WeakSet[Trainer] = WeakSet()  # for each model, the trainer that used it last


class Trainer(Loop):
    """Trains a program: call `fit`, or leave the trainer at the end of a cell and press Run.

    `program` may be a dict of named programs, which step in turn on each batch. `train` and `test`
    are tuples or dicts of feeds, or loaders that give batches. `callback(history)` is called after
    each epoch, and stops the run by returning True. `classes` names the labels in the pictures.

    `transform(*batch)` returns the batch to train on. `metrics` is a dict of functions
    `f(output, *targets)` of the test set. `sample()` returns images, text or points to show live.

    >>> x, y, w = al.input("x", (None,)), al.target("y", (None,)), al.parameter(0.0)
    >>> program = al.Graph(loss=al.mse_loss(w * x, y)).compile(optim.SGD([w], lr=0.25))
    >>> trainer = al.Trainer(program, train=([1, -1], [8, -8]), test=([2], [16]))
    >>> trainer.fit(epochs=3)["test_loss"]
    [64.0, 16.0, 4.0]
    """

    def __init__(
        self,
        program: Program | Mapping[str, Program],
        train: Any,
        test: Any = None,
        batch_size: int = 32,
        callback: Callback | None = None,
        classes: Sequence[object] | None = None,
        *,
        transform: Transform | None = None,
        metrics: Metrics | None = None,
        sample: Callable[[], Any] | None = None,
    ) -> None:
        if sample is not None and not callable(sample):
            raise TypeError(
                "sample must be a function of no arguments, as in `sample=lambda: make_images()`, "
                f"but is of type {type(sample).__name__}"
            )
        super().__init__(
            program, train, test, batch_size, callback, transform=transform, metrics=metrics
        )
        self.sample = sample
        self.classes = [] if classes is None else [str(name) for name in classes]
        self.columns = column_names(self, train) if self.data.is_plain else {}
        self.health = Health(self)
        self._view: TrainerView | None = None
        self.take_charge()

    @property
    def is_in_charge(self) -> bool:
        """False once another trainer has been made for the same weights, or has changed them."""
        return self in _in_charge

    def take_charge(self) -> None:
        """Pause the live run of any other trainer that shares weights with this one."""
        if not self.is_in_charge:
            own = self._weights()
            for other in list(_in_charge):
                if not own.isdisjoint(other._weights()):
                    _in_charge.discard(other)
            _in_charge.add(self)

    def _weights(self) -> set[int]:
        return {id(weight) for each in self.learners for weight in each.optimizer.parameters}

    def advance(
        self, steps: float = math.inf, epochs: float = math.inf, seconds: float = math.inf
    ) -> bool:
        self.take_charge()
        self.health.check_start()
        return super().advance(steps, epochs, seconds)

    def fit(self, epochs: int, callback: Callback | None = None, progress: bool = True) -> History:
        """Train on from where training stands, and return the history of the whole run.

        An epoch that has begun counts as the first. `callback` stands in for the trainer's own.
        """
        epochs = whole_number("epochs", epochs, least=0)
        self.health.check_start()
        if self.health.ruin and not self.steps:
            warnings.warn(self.health.ruin, stacklevel=2)
        own_callback, self.callback = self.callback, checked_callback(callback) or self.callback
        self._settle_view()
        try:
            fitting.fit(self, epochs, progress, self._show_progress)
        finally:
            self.callback = own_callback
            self._settle_view()
        if progress and epochs and self.health.has_stalled():
            print(f"{STALL} `trainer.check()` runs al.check_training to find out why.")
        return self.history.copy()

    def check(self) -> TrainingReport:
        """`al.check_training` for this program and its data. It changes nothing."""
        from autograd_lab.training.checks import check_training  # most runs never need it

        if len(self.learners) > 1:
            raise GraphError("check is for one program. Give one of yours to al.check_training.")
        test = self.test and self.test.feeds
        return check_training(
            self.program, self.train.feeds, test, batch_size=self.samples_per_step
        )

    def step(self) -> None:
        """Train on the next batch."""
        self.advance(steps=1)
        self._settle_view()

    def reset(self) -> None:
        """Put the weights, the optimizer's state and the shuffling back to the run's start."""
        self.take_charge()
        super().reset()
        self._settle_view()

    @property
    def view(self) -> TrainerView:
        """The live view. It is built on first use, so a script never imports the widgets."""
        if self._view is None:
            from autograd_lab.widgets.trainer_view import TrainerView

            self._view = TrainerView(self)
        return self._view

    def _settle_view(self) -> None:
        if self._view is not None:
            self._view.settle()

    def _show_progress(self) -> None:
        if self._view is not None:
            self._view.live.show(self._view.follow_fit)

    def _ipython_display_(self) -> None:
        self.view.live.display(self.view.widget, self.view.still)

    def __repr__(self) -> str:
        parts = [learner.name for learner in self.learners if learner.name]
        if self.data.is_cut:
            parts.append(f"{self.data.source.count:,} training samples")
            if self.test and self.data.test_loader is None:
                parts.append(f"{self.test.count:,} test samples")
            parts.append(f"batch size {self.batch_size}")
        return f"Trainer({', '.join([*parts, f'epoch {self.epoch}', f'step {self.steps}'])})"
