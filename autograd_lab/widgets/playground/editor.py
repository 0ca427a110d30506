"""The Weights tab of the Playground: a neuron, enlarged, and its weights to edit."""

from __future__ import annotations

from functools import partial

import ipywidgets as widgets

from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.widgets.live import Live
from autograd_lab.widgets.playground.experiment import Experiment
from autograd_lab.widgets.playground.network_picture import frame, image, svg, unit_colours
from autograd_lab.widgets.playground.settings import FEATURES, MOST_UNITS

NOTCHES = 100  # of a slider, for each 1 of weight
REACH = 3 * NOTCHES


class WeightControl:
    """A slider to drag, and a box that shows the weight and takes any other.

    The page rounds a value that falls between a slider's notches, and sends it back as if the
    user had dragged there. So the slider is only ever given a whole notch within its range.
    """

    def __init__(self) -> None:
        self.slider = widgets.IntSlider(min=-REACH, max=REACH, readout=False)
        self.slider.style.description_width, self.slider.layout.width = "44px", "180px"
        self.box = widgets.FloatText(step=None, layout={"width": "100px"})
        self.widget = widgets.HBox([self.slider, self.box], layout={"margin": "0 20px 0 0"})
        self.notch = 0  # the last position that the slider and the model agreed on
        self._weight: float | None = None

    def show(self, name: str, weight: float) -> None:
        self.slider.description = name
        # Only what has changed, or a frame would undo an edit that is still on its way.
        if (notch := round(min(max(NOTCHES * weight, -REACH), REACH))) != self.notch:
            self.slider.value = self.notch = notch
        if weight != self._weight:
            self.box.value, self._weight = float(f"{weight:.3g}"), weight


class Editor:
    def __init__(self, run: Experiment, live: Live) -> None:
        self.run = run
        self.chosen: tuple[int, int] | None = None  # a layer and one of its units
        self.picture = widgets.HTML(layout={"flex": "none"})
        self.controls = [WeightControl() for _ in range(MOST_UNITS + 1)]  # the bias is first
        for index, control in enumerate(self.controls):
            live.on_edit(control.slider, partial(self._drag, index))
            live.on_edit(control.box, partial(self._edit, index))
        self._box = widgets.HBox(layout={"flex_flow": "row wrap", "align_content": "flex-start"})
        self.widget = widgets.HBox([self.picture, self._box])

    def _drag(self, index: int, notch: int) -> None:
        self.controls[index].notch = notch
        self._edit(index, notch / NOTCHES)

    def _edit(self, index: int, value: float) -> None:
        # A click that came just before may have chosen a neuron with fewer weights, or none.
        if self.chosen is not None and index <= self.run.sizes[self.chosen[0]]:
            self.run.set_weight(*self.chosen, index - 1 if index else None, value)

    def draw(self, maps: list[Array]) -> None:
        if self.chosen is None:
            self.picture.value = markup.muted("Click a neuron to enlarge it and edit its weights.")
            self._box.children = []
            return
        layer, unit = self.chosen
        enlarged = image(unit_colours(maps[layer][unit]), 1, 1, 100, 100)
        self.picture.value = svg(102, 102, "neuron", "currentColor", enlarged, frame(1, 1, 100))
        linear = self.run.layers[layer]
        weights = [linear.bias.value[unit].item(), *linear.weight.value[unit].tolist()]
        sources = [f"unit {i + 1}" for i in range(linear.in_features)]
        names = sources if layer else [FEATURES[name][0] for name in self.run.settings.features]
        for control, name, weight in zip(self.controls, ["bias", *names], weights):
            control.show(name, weight)
        self._box.children = [control.widget for control in self.controls[: len(weights)]]
