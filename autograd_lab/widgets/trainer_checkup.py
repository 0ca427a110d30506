"""When a run stalls: a notice with a button that runs `al.check_training`, and its report."""

from __future__ import annotations

from typing import TYPE_CHECKING

import ipywidgets as widgets

from autograd_lab.display import markup
from autograd_lab.training.health import STALL
from autograd_lab.widgets.live import Live
from autograd_lab.widgets.notices import notice

if TYPE_CHECKING:
    from autograd_lab.widgets.trainer import Trainer


class Checkup:
    def __init__(self, trainer: Trainer, live: Live) -> None:
        self.trainer, self.live = trainer, live
        self.words = widgets.HTML(layout={"margin": "0", "flex": "1"})
        self.report = widgets.HTML(layout={"margin": "0"})
        self.button = live.new_button(
            self._check,
            description="Find out why",
            icon="stethoscope",
            tooltip="Pause, and run al.check_training. It changes nothing.",
            layout={"width": "130px", "flex": "none"},
        )
        self.offer = widgets.HBox([self.words, self.button], layout={"align_items": "center"})
        self.widget = widgets.VBox([self.offer, self.report])
        self._checked_at = -1
        self.withdraw()

    def withdraw(self) -> None:
        self.offer.layout.display, self.words.value = "none", ""

    def draw(self, has_warning: bool) -> None:
        """A run that has a warning already needs only the button."""
        trainer = self.trainer
        if not trainer.is_in_charge or len(trainer.learners) > 1:
            self.withdraw()
        elif has_warning or trainer.health.has_stalled():
            self.offer.layout.display = "flex"
            self.words.value = "" if has_warning else notice(STALL, markup.ORANGE, "status")
        else:
            self.withdraw()

    def drop_old_report(self) -> None:
        if self._checked_at != self.trainer.steps:
            self.report.value = ""

    def _check(self) -> None:
        self.live.pause()
        self._checked_at = self.trainer.steps
        self.report.value = markup.muted("Checking. This takes a few seconds.")
        try:
            self.report.value = self.trainer.check()._repr_mimebundle_()["text/html"]
        except BaseException:
            self.report.value = ""
            raise
