"""Walks through a trace, a step at a time."""

from __future__ import annotations

from numbers import Integral

import ipywidgets as widgets

from autograd_lab.debug.trace import Trace
from autograd_lab.display import markup
from autograd_lab.display.iteration_page import iterations_of
from autograd_lab.widgets.stepper_walk import Walk
from autograd_lab.widgets.still import Still

PLAY_INTERVAL = 1000  # milliseconds a step
LEAST_HEIGHT = 150


class Stepper(widgets.VBox):  # type: ignore[misc]
    """Forward, back, play and a slider over the steps of `al.trace(y)` or `program.trace(X, y)`.

    A schedule that is taller than `height` pixels shows a page at a time. None shows it whole.
    At a loop, a second row of controls goes through its iterations.

    >>> a = al.tensor(3.0, name="a")
    >>> stepper = al.Stepper(al.trace(a * a))
    >>> stepper.forward()
    >>> stepper
    Stepper(at step 1 of 5)
    """

    def __init__(self, trace: Trace, height: int | None = 380) -> None:
        if height is not None and not (isinstance(height, Integral) and height >= LEAST_HEIGHT):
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
        lengths = (iterations_of(trace, step) for step in trace.schedule)
        self._most_iterations = max([1, *lengths])
        self.earlier_button = widgets.Button(description="Earlier", icon="undo", layout=narrow)
        self.later_button = widgets.Button(description="Later", icon="repeat", layout=narrow)
        self.iteration_slider = widgets.IntSlider(description="iteration", layout={"flex": "1"})
        self.loop_controls = widgets.HBox(
            [self.earlier_button, self.later_button, self.iteration_slider]
        )
        loops = [self.loop_controls] if self._most_iterations > 1 else []
        super().__init__([widgets.HBox(controls), self.picture, *loops, self.card])

        self.back_button.on_click(lambda _: self.back())
        self.forward_button.on_click(lambda _: self.forward())
        widgets.link((self.slider, "value"), (self.play, "value"))
        self.slider.observe(lambda _: self._show_step(), "value")
        self.earlier_button.on_click(lambda _: self._turn(-1))
        self.later_button.on_click(lambda _: self._turn(1))
        self.iteration_slider.observe(lambda _: self._show_card(), "value")
        self._show_step()

    @property
    def position(self) -> int:
        """The number of the step that has just run, or 0 at the start."""
        return self.walk.position

    @position.setter
    def position(self, position: int) -> None:
        self.walk.position = position
        self.slider.value = self.walk.position

    @property
    def iteration(self) -> int:
        """At a loop, which iteration shows. They count from 0, in the order in which they ran."""
        return self.walk.iteration

    @iteration.setter
    def iteration(self, iteration: int) -> None:
        self.walk.iteration = iteration
        self.iteration_slider.value = self.walk.iteration

    def forward(self) -> None:
        self.position = min(self.position + 1, self.walk.last)

    def back(self) -> None:
        self.position = max(self.position - 1, 0)

    def _turn(self, by: int) -> None:
        self.iteration_slider.value += by  # the slider stops at its ends

    def _show_step(self) -> None:
        self.walk.position = self.slider.value
        self.back_button.disabled = self.position == 0
        self.forward_button.disabled = self.position == self.walk.last
        self.picture.value = str(self.walk.picture())
        self.loop_controls.layout.display = None if self.walk.iterations > 1 else "none"
        self.iteration_slider.value = 0
        # The End key goes no further than the slider's first maximum, so it waits at the largest.
        self.iteration_slider.max = (self.walk.iterations or self._most_iterations) - 1
        self._show_card()

    def _show_card(self) -> None:
        # A drag in the browser may arrive after the step has changed.
        last = max(self.walk.iterations - 1, 0)
        self.walk.iteration = min(self.iteration_slider.value, last)
        self.earlier_button.disabled = self.iteration == 0
        self.later_button.disabled = self.iteration == last
        self.card.value = str(markup.tag("div", self.walk.card(), style="line-height:1.5"))

    def _ipython_display_(self) -> None:
        Still(self, self._repr_mimebundle_())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """A still picture, for a notebook that is read without its kernel."""
        still = markup.heading("Stepper", f"run this cell to walk through {self.walk.last:,} steps")
        return markup.mime(repr(self), markup.stack(still, self.walk.scene.drawing.html()))

    def __repr__(self) -> str:
        loop = f", iteration {self.iteration}" if self.walk.iterations > 1 else ""
        return f"Stepper(at step {self.position} of {self.walk.last}{loop})"
