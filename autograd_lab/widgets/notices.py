"""The lines under a live widget's buttons: errors, warnings and a silent kernel."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.widgets.still import style

if TYPE_CHECKING:
    from autograd_lab.widgets.trainer import Trainer

REPLACED = "Paused, because another trainer has taken over this model. Run takes it back."

# A dead kernel can send no message. So every frame sends this one, hidden for a few seconds, and
# it appears only if no further frame replaces it. A press on Run starts the same wait.
SILENCE = "Nothing is training: the kernel does not answer. It is busy with a cell, or it has died."
AFTER_A_WHILE = """
.al-silence {visibility: hidden; max-height: 0; overflow: hidden}
.al-silence.al-running, .al-live:has(.al-run.mod-active) .al-silence {
    animation: al-appear 0s 4s forwards}
.al-live.jupyter-widgets-disconnected .al-silence {display: none}
@keyframes al-appear {to {visibility: visible; max-height: 6em}}"""


class Notices(widgets.VBox):  # type: ignore[misc]
    def __init__(self, run_button: Any, *heartbeats: Any) -> None:
        run_button.add_class("al-run")
        rules, self.silence, self.message = (widgets.HTML(layout={"margin": "0"}) for _ in range(3))
        rules.value = style(AFTER_A_WHILE)
        self._frames = count()
        super().__init__([rules, *heartbeats, self.silence, self.message])
        self.reset_silence(is_running=False)

    def reset_silence(self, is_running: bool) -> None:
        marks = {"class": "al-silence" + " al-running" * is_running, "data-n": next(self._frames)}
        self.silence.value = tag("div", notice(SILENCE, markup.ORANGE, "status"), **marks)

    def show_error(self, error: Exception | None) -> None:
        lines = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", [])]
        self.message.value = "" if error is None else notice("\n".join(lines))


def run_notice(trainer: Trainer) -> Html:
    """What a student should know about a run that has raised no error."""
    words = trainer.health.warning() if trainer.is_in_charge else REPLACED
    return notice(words, markup.ORANGE, "status") if words else Html()


def notice(text: str, colour: str = markup.VERMILION, role: str = "alert") -> Html:
    words = tag("div", text, role=role, style="white-space:pre-wrap;line-height:1.4")
    return markup.note(words, colour=colour)
