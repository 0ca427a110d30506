"""`al.OpExplorer`: one op, with its slope or its Jacobian to play with."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets

from autograd_lab.display import markup
from autograd_lab.widgets.op_explorer import pictures
from autograd_lab.widgets.op_explorer.specimen import Specimen
from autograd_lab.widgets.still import Still

__all__ = ["OpExplorer"]


class OpExplorer:
    """For an elementwise op a movable tangent, and for any other the rows of its Jacobian.

    `op` is a built-in op, your own, or any function of tensors. `inputs` replace its example
    inputs, keywords are its settings, and `limits` is the range of an elementwise op's plot.

    >>> al.OpExplorer(al.leaky_relu, negative_slope=0.2).specimen.tangent(0, [-2.0])
    (-0.4, 0.2)
    """

    def __init__(
        self, op: Any, *inputs: Any, limits: tuple[float, float] = (-4, 4), **settings: Any
    ) -> None:
        low, high = map(float, limits)
        if not -1e100 < low < high < 1e100:
            raise ValueError(f"limits are the two ends of the plot, such as (-4, 4), not {limits}")
        self.specimen = specimen = Specimen(op, inputs, settings)
        self.limits = low, high
        self.picture = widgets.HTML()
        self.sliders: dict[int, Any] = {}
        if specimen.is_elementwise:
            options = [(specimen.names[i], i) for i in specimen.varying]
            self.choice = widgets.ToggleButtons(options=options, description="Slope by")
            self.sliders = {i: self._slider(i) for i in specimen.varying}
            controls = [*self.sliders.values(), *[self.choice] * (len(options) > 1)]
        else:
            self.choice = self._output_grid()
            controls = [widgets.HTML(markup.muted("Pick an output:")), self.choice]
        for control in (self.choice, *self.sliders.values()):
            control.observe(self._draw, "value")
        self._heading = pictures.heading(specimen, self.limits)
        row = widgets.HBox(controls, layout={"flex_flow": "row wrap"})
        self.widget = widgets.VBox([widgets.HTML(self._heading), row, self.picture])
        self._draw()

    def _slider(self, position: int) -> Any:
        low, high = self.limits
        value, name = self.specimen.point[position], self.specimen.names[position]
        if not low <= value <= high:
            value = (low + high) / 2
        step = (high - low) / 160
        looks = {"description": name, "readout_format": ".4g", "layout": {"width": "420px"}}
        return widgets.FloatSlider(value, min=low, max=high, step=step, **looks)

    def _output_grid(self) -> Any:
        shape = self.specimen.output.shape
        options = [
            (pictures.index_text(i, shape) or "y", i) for i in range(self.specimen.output.size)
        ]
        width = 30 + 7 * len(options[-1][0])
        layout = {"width": f"{min(shape[-1] if shape else 1, 10) * (width + 4) + 8}px"}
        return widgets.ToggleButtons(
            options=options, style={"button_width": f"{width}px"}, layout=layout
        )

    def _figure(self, is_still: bool) -> markup.Html:
        specimen = self.specimen
        if not specimen.is_elementwise:
            return pictures.jacobian(specimen, self.choice.value)
        moved = {position: slider.value for position, slider in self.sliders.items()}
        point = [moved.get(position, value) for position, value in enumerate(specimen.point)]
        return pictures.tangent(specimen, self.choice.value, point, self.limits, is_still)

    def _figure_or_error(self, is_still: bool = False) -> markup.Html:
        try:
            return self._figure(is_still)
        except Exception as error:  # a user's rule may raise, and in a callback that would vanish
            return markup.note(f"{type(error).__name__}: {error}", colour=markup.VERMILION)

    def _draw(self, _: object = None) -> None:
        self.picture.value = self._figure_or_error()

    def _ipython_display_(self) -> None:
        Still(self.widget, self._repr_mimebundle_())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        hint = markup.note("Run this cell for the live controls.")
        still = markup.stack(self._heading, self._figure_or_error(is_still=True), hint)
        return markup.mime(repr(self), still)

    def __repr__(self) -> str:
        showing = "its tangent" if self.specimen.is_elementwise else "its Jacobian"
        return f"OpExplorer({self.specimen.name}, with {showing})"
