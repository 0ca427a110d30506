"""The sliders for the learning rate and the batch size, kept in step with what code sets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from autograd_lab.display import markup
from autograd_lab.optim import Optimizer
from autograd_lab.training import Loop
from autograd_lab.training.rates import Rates
from autograd_lab.widgets.live import Live

RATES = [float(f"{digit}e{power}") for power in range(-5, 1) for digit in (1, 2, 3, 5)] + [10.0]
SIZES = [2**power for power in range(11)]


class Sliders:
    def __init__(self, loop: Loop, live: Live) -> None:
        names: dict[Optimizer, str] = {}  # programs that share an optimizer share its slider
        for learner in loop.learners:
            names.setdefault(learner.optimizer, markup.shorten(learner.name, 16))
        self.rates = [
            Setting(
                f"{name} lr" if len(names) > 1 else "Learning rate",
                RATES,
                live,
                Rates(optimizer),
                "lr",
            )
            for optimizer, name in names.items()
        ]
        self.rate, count = self.rates[0], loop.data.source.count or 1
        sizes = [size for size in SIZES if size < count] + [count] * (count <= 4 * SIZES[-1])
        self.size = Setting("Batch size", sizes, live, loop, "batch_size")
        self._settings = [*self.rates, *([self.size] if loop.data.is_cut else [])]
        self.widgets = [setting.slider for setting in self._settings]

    def follow(self) -> None:
        for setting in self._settings:
            setting.follow()


class Setting:
    """A slider for one attribute. A value that code sets joins the choices."""

    def __init__(self, label: str, choices: list[Any], live: Live, owner: Any, name: str) -> None:
        self._choices, self._owner, self._name = choices, owner, name
        self._shown: float | Callable[[int], float] | None = None
        self.slider = widgets.SelectionSlider(
            options=choices,
            description=label,
            continuous_update=False,  # or the page would send back what `follow` has set
            style={"description_width": "initial"},
            layout={"width": "280px", "margin": "2px 12px 2px 2px"},
        )
        self.follow()
        live.on_edit(self.slider, self._set)

    def follow(self) -> None:
        value = getattr(self._owner, self._name)
        if value == self._shown:
            return
        self._shown = value
        if callable(value):  # a schedule is in charge
            self.slider.options = [("scheduled", value)]
        else:
            self.slider.options = [(f"{x:.6g}", x) for x in sorted({*self._choices, value})]
        self.slider.value, self.slider.disabled = value, callable(value)

    def _set(self, value: float) -> None:
        setattr(self._owner, self._name, value)
        self._shown = value
