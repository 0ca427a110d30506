"""Walks through a trace, a step at a time."""

from __future__ import annotations

import ipywidgets as widgets

from autograd_lab.debug.trace import Trace
from autograd_lab.display import markup
from autograd_lab.widgets.stepper_walk import Walk
from autograd_lab.widgets.still import Still

PLAY_INTERVAL = 1000  # milliseconds a step
LEAST_HEIGHT = 150


class Stepper(widgets.VBox):  # type: ignore[misc]
    """Forward, back, play and a slider over the steps of `al.trace(y)` or `program.trace(X, y)`.

    A schedule that is taller than `height` pixels shows a page at a time. None shows it whole.

    >>> a = al.tensor(3.0, name="a")
    >>> stepper = al.Stepper(al.trace(a * a))
    >>> stepper.forward()
    >>> stepper
    Stepper(at step 1 of 5)
    """

    def __init__(self, trace: Trace, height: int | None = 380) -> None:
        if height is not None and not (isinstance(height, int) and height >= LEAST_HEIGHT):
            raise ValueError(f"height is None, or {LEAST_HEIGHT} pixels or more, not {height!r}")
        self.walk = Walk(trace, height)
        narrow, last = {"width": "96px", "flex": "none"}, self.walk.last
        self.back_button = widgets.Button(description="Back", icon="step-backward", layout=narrow)
        self.forward_button = widgets.Button(
            description="Forward", icon="step-forward", button_style="primary", layout=narrow
        )
        self.play = widgets.Play(max=last, interval=PLAY_INTERVAL, show_repeat=False)
        self.slider = widgets.IntSlider(max=last, description="step", layout={"flex": "1 1 auto"})
        self.picture, self.card = widgets.HTML(), widgets.HTML(layout={"min_height": "190px"})
        controls = [self.back_button, self.forward_button, self.play, self.slider]
        super().__init__([widgets.HBox(controls), self.picture, self.card])

        self.back_button.on_click(lambda _: self.back())
        self.forward_button.on_click(lambda _: self.forward())
        widgets.link((self.slider, "value"), (self.play, "value"))
        self.slider.observe(lambda _: self._show(), "value")
        self._show()

    @property
    def position(self) -> int:
        """The number of the step that has just run, or 0 at the start."""
        return self.walk.position

    @position.setter
    def position(self, position: int) -> None:
        self.walk.position = position
        self.slider.value = self.walk.position

    def forward(self) -> None:
        self.position = min(self.position + 1, self.walk.last)

    def back(self) -> None:
        self.position = max(self.position - 1, 0)

    def _show(self) -> None:
        self.walk.position = self.slider.value
        self.back_button.disabled = self.position == 0
        self.forward_button.disabled = self.position == self.walk.last
        self.picture.value = str(self.walk.picture())
        self.card.value = str(markup.tag("div", self.walk.card(), style="line-height:1.5"))

    def _ipython_display_(self) -> None:
        Still(self, self._repr_mimebundle_())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """A still picture, for a notebook that is read without its kernel."""
        still = markup.heading("Stepper", f"run this cell to walk through {self.walk.last:,} steps")
        return markup.mime(repr(self), markup.stack(still, self.walk.scene.drawing.html()))

    def __repr__(self) -> str:
        return f"Stepper(at step {self.position} of {self.walk.last})"
