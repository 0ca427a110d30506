"""What lies under the Playground: a neuron's weights to edit, the schedule and the exports."""

from __future__ import annotations

import base64
import functools
import re
import tempfile
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np

import autograd_lab as al
from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.widgets.live import Live
from autograd_lab.widgets.playground.experiment import Experiment
from autograd_lab.widgets.playground.network_picture import frame, image, svg, unit_colours
from autograd_lab.widgets.playground.settings import FEATURES, MOST_UNITS


class Editor:
    """A slider for each weight into the chosen neuron, beside its enlarged heat map."""

    def __init__(self, run: Experiment, live: Live) -> None:
        self.run, self.live = run, live
        self.chosen: tuple[int, int] | None = None
        self._known: dict[int, float] = {}  # what each slider and the model last agreed on
        self._following = False
        self.picture = widgets.HTML(layout={"flex": "none"})
        self.sliders = [self._slider(index) for index in range(MOST_UNITS + 1)]  # the bias is first
        self._box = widgets.HBox(layout={"flex_flow": "row wrap", "align_content": "flex-start"})
        self.widget = widgets.HBox([self.picture, self._box])

    def _slider(self, index: int) -> Any:
        slider = widgets.FloatSlider(min=-3, max=3, step=0.01, layout={"width": "250px"})
        slider.style.description_width = "50px"

        def moved(change: Any) -> None:
            if not self._following:
                self.live.do(functools.partial(self._edit, self.chosen, index, change["new"]))

        slider.observe(moved, "value")
        return slider

    def _edit(self, chosen: tuple[int, int] | None, index: int, value: float) -> None:
        if chosen is not None and chosen == self.chosen:
            self.run.set_weight(*chosen, index - 1 if index else None, value)
            self._known[index] = float(np.float32(value))

    def choose(self, neuron: tuple[int, int] | None) -> None:
        self.chosen, self._known = neuron, {}

    def draw(self, maps: list[Array]) -> None:
        if self.chosen is None:
            self.picture.value = markup.muted("Click a neuron to enlarge it and edit its weights.")
            self._box.children = []
            return
        layer, unit = self.chosen
        enlarged = image(unit_colours(maps[layer][unit]), 1, 1, 100, 100)
        self.picture.value = svg(102, 102, "neuron", "currentColor", enlarged, frame(1, 1, 100))
        linear = self.run.layers[layer]
        values = [linear.bias.value[unit].item(), *linear.weight.value[unit].tolist()]
        sources = [f"unit {i + 1}" for i in range(linear.in_features)]
        names = sources if layer else [FEATURES[name][0] for name in self.run.settings.features]
        self._following = True
        try:
            for index, (slider, name, value) in enumerate(
                zip(self.sliders, ["bias", *names], values)
            ):
                if self._known.get(index) != value:
                    reach = max(3.0, float(np.ceil(1.2 * abs(value))))
                    with slider.hold_sync():
                        slider.description, slider.min, slider.max = name, -reach, reach
                        slider.value = self._known[index] = value
        finally:
            self._following = False
        self._box.children = self.sliders[: len(values)]


def schedule(run: Experiment) -> str:
    steps = run.program.schedule(
        "step", batch=min(run.settings.batch_size, run.trainer.train.count)
    )
    return str(steps._repr_mimebundle_()["text/html"])


def exports(run: Experiment) -> Html:
    code = run.code()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        al.save(path, run.model)
        weights = path.read_bytes()
    shown = re.sub(r"(?m)(^    [-\d].*\n)+", "    …  # your data is in the download\n", code)
    links = [_download("playground.py", code.encode()), _download(path.name, weights)]
    return markup.stack(
        markup.join(["Download ", links[0], ", which repeats this run, or ", links[1], "."]),
        tag("pre", shown, style="line-height:1.35;max-height:420px;overflow:auto;margin:0"),
    )


def _download(name: str, content: bytes) -> Html:
    address = f"data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
    return tag("a", name, href=address, download=name, style="text-decoration:underline")
