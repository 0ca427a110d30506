"""`al.Trainer`: the training loop, with a blocking `fit` and a live view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from autograd_lab.compiler.program import Program
from autograd_lab.training import History, Loop, fitting
from autograd_lab.training.loop import Callback, checked_callback, whole_number

if TYPE_CHECKING:
    from autograd_lab.widgets.trainer_view import TrainerView


class Trainer(Loop):
    """Trains a program: call `fit`, or leave the trainer at the end of a cell and press Run.

    `train` and `test` are tuples or dicts of feeds. `callback(history)` is called after each
    epoch, and stops the run by returning True. `classes` names the labels in the pictures.

    >>> x, y, w = al.input("x", (None,)), al.target("y", (None,)), al.parameter(0.0)
    >>> program = al.Graph(loss=al.mse_loss(w * x, y)).compile(optim.SGD([w], lr=0.25))
    >>> trainer = al.Trainer(program, train=([1, -1], [8, -8]), test=([2], [16]))
    >>> trainer.fit(epochs=3)["test_loss"]
    [64.0, 16.0, 4.0]
    """

    def __init__(
        self,
        program: Program,
        train: Any,
        test: Any = None,
        batch_size: int = 32,
        callback: Callback | None = None,
        classes: Sequence[object] | None = None,
    ) -> None:
        super().__init__(program, train, test, batch_size, callback)
        self.classes = [] if classes is None else [str(name) for name in classes]
        self._view: TrainerView | None = None

    def fit(self, epochs: int, callback: Callback | None = None, progress: bool = True) -> History:
        """Train on from where training stands, and return the history of the whole run.

        An epoch that has begun counts as the first. `callback` stands in for the trainer's own.
        """
        epochs = whole_number("epochs", epochs, least=0)
        own_callback, self.callback = self.callback, checked_callback(callback) or self.callback
        self._settle_view()
        try:
            fitting.fit(self, epochs, progress, self._show_progress)
        finally:
            self.callback = own_callback
            self._settle_view()
        return self.history.copy()

    def step(self) -> None:
        """Train on the next batch."""
        self.advance(steps=1)
        self._settle_view()

    def reset(self) -> None:
        """Put the weights, the optimizer's state and the shuffling back to the run's start."""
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
            self._view.draw_progress()

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return self.view.bundle()

    def __repr__(self) -> str:
        parts = []
        if self.train.axes:
            parts.append(f"{self.train.count:,} training samples")
            parts += [f"{self.test.count:,} test samples"] if self.test else []
            parts.append(f"batch size {self.batch_size}")
        return f"Trainer({', '.join([*parts, f'epoch {self.epoch}', f'step {self.steps}'])})"
