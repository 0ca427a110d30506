"""Lays out the Playground and draws its frames. All state of the run is in the playground."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets
import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.widgets.live import FRAME, Live
from autograd_lab.widgets.notices import run_notice
from autograd_lab.widgets.playground import plane_picture, tabs
from autograd_lab.widgets.playground.controls import Clickable, Controls, Spot
from autograd_lab.widgets.playground.editor import Editor
from autograd_lab.widgets.playground.network_picture import TILE, corner, network
from autograd_lab.widgets.playground.settings import (
    DATA,
    FEATURES,
    MOST_LAYERS,
    MOST_UNITS,
    OWN,
    SPEEDS,
    Settings,
)

if TYPE_CHECKING:
    from autograd_lab.widgets.playground import Playground

TAB_INTERVAL = 0.5  # seconds between drawings of the open tab, while the run goes on
WRAP = {"flex_flow": "row wrap", "align_items": "center"}


class PlaygroundView:
    def __init__(self, run: Playground) -> None:
        self.run = run
        self.live = live = Live(self._work, self.draw, lambda: run.trainer.take_charge())
        self._tab_due = self._owed_steps = 0.0
        self._placed: tuple[object, Settings] | None = None
        self._scheduled: tuple[object, int] | None = None

        self.controls, self.editor = Controls(run, live), Editor(run, live)
        self.data, self.network = Clickable(live), Clickable(live)
        self.status, self.challenge = widgets.HTML(), widgets.HTML()
        self.answer, self.warning = (widgets.HTML(layout={"margin": "0"}) for _ in range(2))
        self.buttons = {
            key: live.new_button(action, description=name, icon=icon, tooltip=tip)
            for key, name, icon, tip, action in (
                ("step", "Step", "step-forward", "Train for one epoch", self._step),
                ("reset", "Reset", "undo", "Go back to the first weights", run.reset),
                ("seed", "Reroll", "random", "Draw other first weights", self._reroll),
                ("data_seed", "", "refresh", "Draw other points", self._redraw),
                ("shallower", "Layer", "minus", "Remove a layer", partial(self._deepen, -1)),
                ("deeper", "Layer", "plus", "Add a layer", partial(self._deepen, 1)),
            )
        }
        self.buttons["data_seed"].layout = {"width": "36px", "margin": "2px 12px 2px 2px"}
        pages = {
            "weights": self.editor.widget,
            "schedule": widgets.HTML(),
            "export": widgets.HTML(),
        }
        self.pages = {name: page for name, page in pages.items() if name not in run.hidden}
        self.tabs = widgets.Tab([*self.pages.values()])
        for index, name in enumerate(self.pages):
            self.tabs.set_title(index, name.capitalize())
        live.on_edit(self.tabs, lambda _: setattr(self, "_tab_due", 0.0), "selected_index")
        self.widget = self._layout()

    def _layout(self) -> Any:
        depth = widgets.HBox([self.buttons["shallower"], self.buttons["deeper"]])
        named = self.controls.boxes | self.buttons | {"data": self.data.widget, "layers": depth}

        def shown(names: str) -> list[Any]:
            return [named[name] for name in names.split() if name not in self.run.hidden]

        self.status.layout.margin = self.challenge.layout.margin = "0 0 0 12px"
        top = [self.live.button, *shown("step reset seed"), self.status]
        model = "activation init optimizer learning_rate regularization regularization_rate"
        columns = [
            [self.network.widget],
            [self.answer, widgets.HBox(shown("show_test discretize"), layout={"grid_gap": "16px"})],
        ]
        boxes = [widgets.VBox(c, layout={"flex": "none", "margin": "0 4px 0 0"}) for c in columns]
        # Where the two do not fit side by side, the plane goes on top, nearest to Run.
        pictures = widgets.HBox(boxes, layout={"flex_flow": "row wrap-reverse"})
        return widgets.VBox(
            [
                widgets.HBox(top, layout=WRAP),
                widgets.HBox(shown("data data_seed noise train_share batch_size"), layout=WRAP),
                widgets.HBox(shown(f"{model} edges speed"), layout=WRAP),
                widgets.HBox([*shown("layers"), self.challenge], layout=WRAP),
                *(self.live.notices, self.warning, pictures),
                *[self.tabs] * bool(self.pages),
            ],
            layout={"max_width": "940px"},
        )

    @np.errstate(all="ignore")
    def still(self) -> dict[str, str]:
        """The picture for readers who have no kernel."""
        run, maps, ink = self.run, self.run.maps(), markup.GREY
        pictures = network(run, maps, ink=ink), plane_picture.answer(run, maps[-1], ink)
        still = markup.stack(
            markup.heading(repr(run)),
            markup.beside(*map(markup.image, map(str, pictures), ("network", "prediction"))),
            markup.note("Run this cell to train the network and to change it."),
        )
        return markup.mime(repr(run), still)

    def _work(self, seconds: float) -> bool:
        """A network this small would learn too fast to watch, so each frame has a ration."""
        trainer, speed = self.run.trainer, SPEEDS[self.run.settings.speed]
        if not trainer.is_in_charge:
            return False
        steps = speed * FRAME * math.ceil(trainer.train.count / trainer.batch_size)
        whole = np.floor(self._owed_steps + steps)
        self._owed_steps = (self._owed_steps + steps) % 1 if speed < math.inf else 0
        self.run.advance(steps=whole, seconds=seconds)
        return True

    def _step(self) -> None:
        self.live.pause()
        self.live.report(None)
        self.run.advance(epochs=1)

    def _reroll(self) -> None:
        self.run.set(seed=self.run.settings.seed + 1)

    def _redraw(self) -> None:
        self.run.set(data_seed=self.run.settings.data_seed + 1)

    def _deepen(self, change: int) -> None:
        layers = self.run.settings.layers
        deeper = (*layers, layers[-1] if layers else 4)[:MOST_LAYERS]
        self.run.set(layers=deeper if change > 0 else layers[:-1])

    def _widen(self, layer: int, change: int) -> None:
        layers = enumerate(self.run.settings.layers)
        self.run.set(layers=[np.clip(n + change * (i == layer), 1, MOST_UNITS) for i, n in layers])

    def _toggle(self, feature: str) -> None:
        if features := {*self.run.settings.features} ^ {feature}:
            self.run.set(features=features)

    def _choose(self, neuron: tuple[int, int]) -> None:
        self.editor.chosen = None if neuron == self.editor.chosen else neuron
        self.tabs.selected_index, self._tab_due = 0, 0.0

    def _spots(self) -> Iterator[Spot]:
        hidden, sizes = self.run.hidden, self.run.sizes
        for row, name in enumerate(() if "features" in hidden else FEATURES):
            yield Spot(f"Feature {name}", *corner(0, row, 2), TILE, partial(self._toggle, name))
        for layer, size in enumerate(sizes[1:]):
            x, _ = corner(layer + 1, 0, len(sizes))
            if "layers" not in hidden and layer < len(sizes) - 2:
                for word, icon, change in (("Fewer", "minus", -1), ("More", "plus", 1)):
                    tip, left = f"{word} units in layer {layer + 1}", x + 6 + 13 * change
                    yield Spot(tip, left, 2, 24, partial(self._widen, layer, change), icon)
            for unit in range(0 if "weights" in hidden else size):
                tip, place = (
                    f"Layer {layer + 1}, unit {unit + 1}",
                    corner(layer + 1, unit, len(sizes)),
                )
                yield Spot(tip, *place, TILE, partial(self._choose, (layer, unit)))

    def _follow_settings(self) -> None:
        run, settings = self.run, self.run.settings
        if self._placed == (run.trainer, settings):
            return
        if self._placed and self._placed[0] is not run.trainer:  # a new run
            self.live.report(None)
        self._placed, self._tab_due = (run.trainer, settings), 0.0
        layer, unit = self.editor.chosen or (0, 0)
        if layer >= len(run.layers) or unit >= run.sizes[layer + 1]:
            self.editor.chosen = None
        self.controls.follow()
        self.controls.fields["noise"].disabled = settings.data == OWN
        self.controls.fields["regularization_rate"].disabled = settings.regularization == "none"
        self.network.place(self._spots())
        names = [*DATA, *[OWN] * bool(run.own)]
        self.data.picture.value = plane_picture.thumbnails(names, settings.data)
        places, side = (
            map(plane_picture.thumbnail_corner, range(len(names))),
            plane_picture.THUMBNAIL,
        )
        self.data.place(
            Spot(n, *at, side, partial(run.set, data=n)) for n, at in zip(names, places)
        )

    @np.errstate(all="ignore")  # a run that diverges is still drawn
    def draw(self) -> None:
        self._follow_settings()
        run, maps, measures = self.run, self.run.maps(), self.run.measures()
        self.status.value = plane_picture.status(run, measures)
        self.challenge.value = plane_picture.challenge(run, measures)
        self.warning.value = "" if self.live.error else run_notice(run.trainer)
        self.network.picture.value = network(run, maps, self.editor.chosen)
        under = [plane_picture.legend(run), plane_picture.curves(run)]
        parts = [plane_picture.answer(run, maps[-1]), *under]
        self.answer.value = markup.tag("div", *parts, style=f"width:{plane_picture.SIDE}px")
        if self.pages and (not self.live.running or perf_counter() >= self._tab_due):
            self._tab_due = perf_counter() + TAB_INTERVAL
            self._draw_tab([*self.pages][self.tabs.selected_index or 0], maps)

    def _draw_tab(self, name: str, maps: list[Array]) -> None:
        run, page = self.run, self.pages[name]
        if name == "weights":
            self.editor.draw(maps)
        elif name == "export":
            waiting = markup.muted("Pause to export this run.")
            page.value = waiting if self.live.running else tabs.exports(run)
        elif self._scheduled != (run.program, run.settings.batch_size):
            self._scheduled = run.program, run.settings.batch_size
            page.value = tabs.schedule(run)
