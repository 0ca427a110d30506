"""The widgets that edit the settings, and pictures with buttons laid over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import ipywidgets as widgets

from autograd_lab.display import markup
from autograd_lab.widgets.live import Live
from autograd_lab.widgets.playground.experiment import Experiment
from autograd_lab.widgets.playground.settings import CHOICES, RANGES

RATES = [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0]
NUMBERS: dict[str, list[Any]] = {
    "learning_rate": RATES,
    "regularization_rate": [0.0, *RATES],
    "batch_size": [1, 2, 5, 10, 20, 30, 50, 100, 500],
}
TITLES = {
    "noise": "Noise",
    "train_share": "Training share",
    "batch_size": "Batch size",
    "activation": "Activation",
    "init": "First weights",
    "optimizer": "Optimizer",
    "learning_rate": "Learning rate",
    "regularization": "Regularization",
    "regularization_rate": "Its rate",
    "edges": "Edges show",
    "speed": "Speed",
    "show_test": "Show test data",
    "discretize": "Discretize",
}


class Controls:
    """One widget for each plain setting, kept equal to the run's settings both ways."""

    def __init__(self, run: Experiment, live: Live) -> None:
        self.run, self.live = run, live
        self._shown: dict[str, Any] = {}
        self.fields = {name: self._field(name) for name in TITLES}
        self.boxes = {name: self._titled(name, field) for name, field in self.fields.items()}

    def _field(self, name: str) -> Any:
        layout = {"width": "auto", "margin": "0"}
        if name in CHOICES or name in NUMBERS:
            field = widgets.Dropdown(options=NUMBERS.get(name) or [*CHOICES[name]], layout=layout)
        elif name in RANGES:
            low, high = RANGES[name]
            field = widgets.FloatSlider(min=low, max=high, step=0.05, layout=layout)
            field.continuous_update = field.readout = False
        else:
            field = widgets.Checkbox(description=TITLES[name], indent=False, layout=layout)
        self.live.on_edit(field, lambda value: self.run.set(**{name: value}))
        return field

    def _titled(self, name: str, field: Any) -> Any:
        if isinstance(field, widgets.Checkbox):
            return field
        title = widgets.HTML(caption(TITLES[name]), layout={"margin": "0", "height": "18px"})
        width = "126px" if isinstance(field, widgets.FloatSlider) else "98px"
        box = widgets.VBox([title, field], layout={"width": width, "margin": "2px 4px 2px 0"})
        box.add_class(f"playground-{name}")
        return box

    def follow(self) -> None:
        for name, field in self.fields.items():
            # Only what has changed, or a frame would undo a choice that is still on its way.
            if (value := getattr(self.run.settings, name)) != self._shown.get(name):
                if name in NUMBERS and value not in field.options:
                    field.options = sorted([*field.options, value])
                field.value = self._shown[name] = value
                if isinstance(field, widgets.FloatSlider):
                    self.boxes[name].children[0].value = caption(f"{TITLES[name]}: {value:g}")


def caption(words: object) -> str:
    return markup.tag("div", words, style="font-size:11px;line-height:18px;opacity:0.75")


class Spot(NamedTuple):
    """A place to click. With no icon it is clear, and shows the picture under it."""

    tip: str
    x: int
    y: int
    side: int
    action: Callable[[], object]
    icon: str = ""


class Clickable:
    """A picture with buttons over it, since the core widgets report no click inside a picture."""

    def __init__(self, live: Live) -> None:
        self.live = live
        self.picture = widgets.HTML(layout={"grid_area": "1 / 1", "margin": "0"})
        self.widget = widgets.GridBox([self.picture], layout={"flex": "none"})
        self.buttons: dict[str, Any] = {}  # by tip, and kept for use again
        self._spots: dict[str, Spot] = {}

    def place(self, spots: Iterable[Spot]) -> None:
        self._spots = {spot.tip: spot for spot in spots}
        for tip, spot in self._spots.items():
            if tip not in self.buttons:
                self.buttons[tip] = self._button(spot)
            self.buttons[tip].layout.margin = f"{spot.y}px 0 0 {spot.x}px"
        self.widget.children = [self.picture, *(self.buttons[tip] for tip in self._spots)]

    def _button(self, spot: Spot) -> Any:
        side = f"{spot.side}px"
        layout = {"grid_area": "1 / 1", "width": side, "height": side, "padding": "0"}
        style = {} if spot.icon else {"button_color": "transparent"}
        looks = {"tooltip": spot.tip, "icon": spot.icon, "layout": layout, "style": style}
        return self.live.new_button(lambda: self._click(spot.tip), **looks)

    def _click(self, tip: str) -> None:
        if tip in self._spots:  # a click that came just before may have removed it
            self._spots[tip].action()
