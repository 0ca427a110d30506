"""The Trainer's tabs. Only the open one is drawn, and only as often as its cost allows."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING

import ipywidgets as widgets

from autograd_lab.core.randomness import rewinding
from autograd_lab.display import markup
from autograd_lab.training import Loop
from autograd_lab.widgets.live import Live
from autograd_lab.widgets.panels.columns import image_feed
from autograd_lab.widgets.panels.layers import layers
from autograd_lab.widgets.panels.predictions import Predictions
from autograd_lab.widgets.panels.samples import samples
from autograd_lab.widgets.panels.weights import weights

if TYPE_CHECKING:
    from autograd_lab.widgets.trainer import Trainer

SHARE = 0.05  # of the time, at most, goes to the open tab while training runs


class Tabs:
    """With several programs, `chooser` says which one the tabs are about."""

    def __init__(self, trainer: Trainer, live: Live) -> None:
        self.trainer = trainer
        self._due = 0.0
        self._schedule: tuple[int, str] = (0, "")  # a batch size and its drawing
        self._samples: tuple[int, str] | None = None  # a step and its drawing
        self.chooser = widgets.ToggleButtons(
            options=[(learner.name, index) for index, learner in enumerate(trainer.learners)],
            style={"button_width": "auto"},
            tooltips=["Show this program in the tabs and in Inspect"] * len(trainer.learners),
        )
        self._choose(0)
        self.widget = widgets.Tab([widgets.HTML(layout={"overflow": "auto"}) for _ in self.panels])
        for index, title in enumerate(self.panels):
            self.widget.set_title(index, title)
        live.on_edit(self.widget, lambda _: self.forget(), "selected_index")
        live.on_edit(self.chooser, self._choose)

    @property
    def is_due(self) -> bool:
        return perf_counter() >= self._due

    @property
    def open_title(self) -> str:
        return list(self.panels)[self.widget.selected_index or 0]

    def forget(self) -> None:
        """Draw everything anew, because more than a step may have changed the model."""
        self._due, self._schedule, self._samples = 0.0, (0, ""), None

    def draw(self, is_training: bool, also: Callable[[], None] = lambda: None) -> None:
        """`also` draws something else that must keep within the same share of the time."""
        started, index = perf_counter(), self.widget.selected_index or 0
        try:
            also()
            with rewinding():  # a dropout that is pinned on must not move the training's stream
                content = list(self.panels.values())[index]()
        except Exception as error:  # a picture that cannot be made is no reason to stop training
            content = markup.note(f"This tab cannot be drawn. {type(error).__name__}: {error}")
        self.widget.children[index].value = content
        self._due = started + (perf_counter() - started) / SHARE * is_training

    def _choose(self, index: int) -> None:
        trainer = self.trainer
        self.learner = trainer.learners[index]
        loop, columns = trainer.focused_on(self.learner), trainer.columns
        images = image_feed(loop, columns)
        self.panels: dict[str, Callable[[], str]] = {
            **({"Samples": self._draw_samples} if trainer.sample else {}),
            "Predictions": Predictions(loop, trainer.classes, columns, images).draw,
            "Layers": lambda: layers(loop),
            "Weights": lambda: weights(loop, images),
            "Schedule": lambda: self._draw_schedule(loop),
        }
        self.forget()

    def _draw_samples(self) -> str:
        """Sampling can be slow, so it is not repeated for the same weights."""
        assert self.trainer.sample is not None
        if self._samples is None or self._samples[0] != self.trainer.steps:
            self._samples = self.trainer.steps, samples(self.trainer, self.trainer.sample)
        return self._samples[1]

    def _draw_schedule(self, loop: Loop) -> str:
        size = self.trainer.samples_per_step
        if self._schedule[0] != size:
            sizes = {
                str(name): length
                for feed, array in loop.train.spread(size).items()
                for name, length in zip(loop.program.placeholders[feed].shape, array.shape)
                if not isinstance(name, int)
            }
            drawing = loop.program.schedule("step", **sizes)._repr_mimebundle_()["text/html"]
            self._schedule = size, drawing
        return self._schedule[1]
