"""The Trainer's controls, curves and tabs. All state of the training is in the trainer."""

from __future__ import annotations

import math
from collections import deque
from time import perf_counter
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

from autograd_lab.display import markup
from autograd_lab.errors import NumericalError
from autograd_lab.training.chart import history_bundle
from autograd_lab.training.rates import Rates
from autograd_lab.widgets.live import Live
from autograd_lab.widgets.notices import run_notice
from autograd_lab.widgets.panels.progress import curves, status
from autograd_lab.widgets.stepper import Stepper
from autograd_lab.widgets.trainer_checkup import Checkup
from autograd_lab.widgets.trainer_sliders import Sliders
from autograd_lab.widgets.trainer_tabs import Tabs

if TYPE_CHECKING:
    from autograd_lab.widgets.trainer import Trainer

DIVERGED = "Training paused at step {:,}, on the last weights that were finite. {}"


class TrainerView:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.live = Live(self._work, self.draw, on_run=trainer.take_charge)
        self._last_epoch = math.inf  # at which the loop pauses by itself
        self._frames: deque[tuple[float, int]] = deque(maxlen=20)  # (time, steps), for the speed
        self._inspected: tuple[object, ...] | None = None  # the settings that Inspect shows

        self.sliders = Sliders(trainer, self.live)
        self.buttons = {
            name: self.live.new_button(action, description=name, icon=icon, tooltip=tip)
            for name, icon, tip, action in (
                ("Step", "step-forward", "Train on one batch", self._step),
                ("Epoch", "fast-forward", "Train to the end of the epoch", self._epoch),
                ("Reset", "undo", "Go back to the first weights", trainer.reset),
                ("Inspect", "search", "Go through the next batch op by op", self._inspect),
            )
        }
        self.status, self.curves, self.stepper = widgets.HTML(), widgets.HTML(), widgets.VBox()
        self.warning = widgets.HTML(layout={"margin": "0"})
        self.checkup = Checkup(trainer, self.live)
        self.pages = Tabs(trainer, self.live)
        self.tabs, self.chooser = self.pages.widget, self.pages.chooser
        buttons = [self.live.button, *self.buttons.values()]
        controls = [
            widgets.HBox(buttons, layout={"margin": "0 16px 0 0"}),
            widgets.HBox(self.sliders.widgets, layout={"flex_flow": "row wrap"}),
        ]
        self.widget = widgets.VBox(
            [
                widgets.HBox(controls, layout={"flex_flow": "row wrap"}),
                *(self.status, self.live.notices, self.warning, self.checkup.widget),
                self.curves,
                *([self.chooser] if len(trainer.learners) > 1 else []),
                *(self.stepper, self.tabs),
            ],
            layout={"max_width": "1080px"},
        )

    def still(self) -> dict[str, str]:
        """The picture for readers who have no kernel."""
        still = history_bundle(self.trainer.history, repr(self.trainer))
        hint = markup.note("Run this cell for the live controls: Run, Step, Epoch and Reset.")
        still["text/html"] += hint
        return still

    def settle(self) -> None:
        """Pause, and show what code has done to the trainer."""
        self.live.report(None)
        self._close_stepper()
        self.pages.forget()
        self.live.settle()

    def draw(self) -> None:
        self.draw_progress()
        if not self.live.running:
            self._frames.clear()
            self._last_epoch = math.inf
            self._draw_stepper()
        if not self.live.running or self.pages.is_due:
            self.pages.draw(self.live.running, also=self._draw_warning)

    def follow_fit(self) -> None:
        """What is drawn while `fit` runs: the curves, and the samples if they are open."""
        self.draw_progress()
        if self.pages.open_title == "Samples" and self.pages.is_due:
            self.pages.draw(is_training=True)

    def _draw_warning(self) -> None:
        self.warning.value = "" if self.live.error else run_notice(self.trainer)
        self.checkup.draw(has_warning=bool(self.warning.value))

    def draw_progress(self) -> None:
        self._frames.append((perf_counter(), self.trainer.steps))
        (then, before), (now, steps) = self._frames[0], self._frames[-1]
        speed = (steps - before) / (now - then) if self.live.running and steps > before else None
        self.status.value = status(self.trainer, speed)
        self.curves.value = curves(self.trainer)
        self.sliders.follow()
        self.checkup.drop_old_report()

    def _advance(self, **limits: float) -> bool:
        self._close_stepper()  # it shows weights that are about to change
        try:
            return self.trainer.advance(**limits)
        except NumericalError as error:
            error.add_note(DIVERGED.format(self.trainer.steps, self.trainer.health.cure))
            raise

    def _work(self, seconds: float) -> bool:
        epochs = self._last_epoch - self.trainer.epoch
        return self.trainer.is_in_charge and self._advance(epochs=epochs, seconds=seconds)

    def _step(self) -> None:
        self.live.pause()
        self.live.report(None)
        self._advance(steps=1)

    def _epoch(self) -> None:
        # An epoch can be long, so it runs live. Each click that arrives meanwhile adds one.
        is_counting = self.live.running and self._last_epoch < math.inf
        self._last_epoch = 1 + (self._last_epoch if is_counting else self.trainer.epoch)
        self.live.run()

    def _inspect(self) -> None:
        self.live.pause()
        if self._inspected:
            self._close_stepper()
        else:
            self._open_stepper()

    def _open_stepper(self) -> None:
        learner = self.pages.learner
        trace = learner.program.trace(self.trainer.next_batch(learner))
        self.stepper.children = [Stepper(trace)]
        self._inspected = self._settings()

    def _settings(self) -> tuple[object, ...]:
        learner = self.pages.learner
        return learner, Rates(learner.optimizer).lr, self.trainer.batch_size

    def _draw_stepper(self) -> None:
        """The next step changes with the sliders, and so must the Stepper that shows it."""
        if self._inspected not in (None, self._settings()):
            self._close_stepper()
            self._open_stepper()

    def _close_stepper(self) -> None:
        self._inspected = None
        for stepper in self.stepper.children:
            self.stepper.children = []
            discard(stepper)


def discard(widget: Any) -> None:
    """Close a widget and all inside it. Until then, ipywidgets keeps them and what they hold."""
    for child in getattr(widget, "children", ()):
        discard(child)
    widget.close()
