"""The controls, and the order in which the pictures are sent to the page."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

from autograd_lab.display import markup
from autograd_lab.widgets.language_explorer import layout, pictures
from autograd_lab.widgets.language_explorer.attention_picture import attention
from autograd_lab.widgets.language_explorer.parts import target_text, titled
from autograd_lab.widgets.language_explorer.scene import CANDIDATES, Scene
from autograd_lab.widgets.notices import notice

if TYPE_CHECKING:
    from autograd_lab.widgets.language_explorer import LanguageExplorer

HOTTEST = 2.0  # the slider's end, unless Python asks for more
EMPTY = "Type a prompt. A GPT needs at least one token to start from."
CHANGED = "The model has changed, so every view has been computed again."


class View(widgets.VBox):  # type: ignore[misc]
    """Each picture is one HTML widget, so that it changes in one message."""

    def __init__(
        self,
        explorer: LanguageExplorer,
        current_scene: Callable[[], Scene],
        layers: int,
        heads: int,
        vocabulary: int,
    ) -> None:
        self.explorer, self._current_scene, self._heads = explorer, current_scene, heads
        self.shown: Scene | None = None
        self._is_drawing = False
        self.message, self.tokens, self.candidates, self.heads = layout.canvases(4)
        self.forecast, self.lens, self.attention, self.block_title = layout.canvases(4)
        self._make_prediction_controls(min(vocabulary, CANDIDATES))
        self._make_head_controls(layers, heads)
        self.prompt = widgets.Textarea(rows=2, placeholder="Type a prompt")
        self._on_edit(self.prompt, lambda text: setattr(explorer, "prompt", text))
        tip = "Compute everything again, as after more training"
        self.refresh_button = self._button("Refresh", "refresh", tip, self._read_prompt)
        self.close_button = self._button("Close", "times", "Close the Stepper", self._close_block)
        self.block, self.block_header = widgets.VBox(), layout.block_header(self)
        self.results = layout.results(self, heads)
        super().__init__([layout.rules(), layout.prompt_row(self), self.message, self.results])
        self.add_class("al-language")

    def _make_prediction_controls(self, rows: int) -> None:
        explorer = self.explorer
        self.candidate_buttons = [
            self._button(
                f"candidate {row + 1}", "", "Make this token the target", self._chooser(row)
            )
            for row in range(rows)
        ]
        self.temperature = widgets.FloatSlider(1, max=HOTTEST, step=0.05, description="Temperature")
        self._on_edit(self.temperature, lambda value: setattr(explorer, "temperature", value))
        self.other = widgets.Text(placeholder="Another target", continuous_update=False)
        self._on_edit(self.other, self._choose_other)
        tip = "Add the target to the prompt"
        self.append_button = self._button("Append", "plus", tip, self._append)
        tip = "Draw a token with these probabilities, and add it to the prompt"
        self.sample_button = self._button("Sample", "random", tip, explorer.sample)
        self.sample_button.button_style = "primary"

    def _make_head_controls(self, layers: int, heads: int) -> None:
        names = [f"layer {layer}, head {head}" for layer in range(layers) for head in range(heads)]
        self.head_buttons = widgets.ToggleButtons(options=names, tooltips=names)
        self._on_edit(
            self.head_buttons, lambda name: self.explorer.select(*divmod(names.index(name), heads))
        )
        tip = "Switch the selected head off or on"
        self.head_switch = self._button("Head off", "power-off", tip, self._switch_head)
        tip = "Switch all the heads of the selected layer off or on"
        self.layer_switch = self._button("Layer off", "power-off", tip, self._switch_layer)
        tip = "Switch every head on again"
        self.all_on_button = self._button("All on", "undo", tip, self._switch_all_on)
        tip = "Open the selected head's layer in the Stepper"
        name = "Step through the selected layer"
        self.open_button = self._button(name, "step-forward", tip, self._open_block)

    def _button(self, name: str, icon: str, tip: str, action: Callable[[], None]) -> Any:
        button = widgets.Button(description=name, icon=icon, tooltip=tip)
        button.on_click(lambda _: self._attempt(action))
        return button

    def _on_edit(self, field: Any, action: Callable[[Any], None]) -> None:
        def on_change(change: Any) -> None:
            if not self._is_drawing:  # or else the change is our own
                self._attempt(lambda: action(change.new))

        field.observe(on_change, "value")

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:  # in a callback it would vanish
            if self.prompt.value == self.explorer.prompt:
                self.draw()  # the cause may be a change to the model
            else:
                self._mark("al-failed")  # the pictures are not of what is typed
            self.message.value = notice(f"{type(error).__name__}: {error}")

    def _read_prompt(self) -> None:
        if self.prompt.value == self.explorer.prompt:
            self.draw()
        else:
            self.explorer.prompt = self.prompt.value

    def _chooser(self, row: int) -> Callable[[], None]:
        def choose() -> None:
            if self.shown:
                self.explorer.target = self.shown.candidates[row]

        return choose

    def _choose_other(self, text: str) -> None:
        if text:
            self.explorer.target, self.other.value = text, ""

    def _append(self) -> None:
        if self.shown:  # what the student sees, even if the model has changed its mind since
            self.explorer.append(self.shown.target)

    def _layer_heads(self) -> set[tuple[int, int]]:
        return {(self.explorer.layer, head) for head in range(self._heads)}

    def _switch_head(self) -> None:
        self.explorer.switched_off ^= {(self.explorer.layer, self.explorer.head)}

    def _switch_layer(self) -> None:
        off, layer = self.explorer.switched_off, self._layer_heads()
        self.explorer.switched_off = off - layer if layer <= off else off | layer

    def _switch_all_on(self) -> None:
        self.explorer.switched_off = ()

    def _open_block(self) -> None:
        self._close_block()
        gc.collect()  # Python would let many closed Steppers pile up, with all their arrays
        self.draw()
        if scene := self.shown:
            caption = (
                "The values are this prompt's, and the gradient that flows back is that of the "
                "log-probability of ",
                target_text(scene),
                ".",
            )
            self.block_title.value = titled(f"Inside layer {scene.layer}", *caption)
            self.block.children = [self.block_header, self.explorer.open_block()]

    def _close_block(self) -> None:
        if self.block.children:
            stepper, self.block.children = self.block.children[-1], []
            playing = "playing" if stepper.play.has_trait("playing") else "_playing"  # 8 or 7
            setattr(stepper.play, playing, False)  # or else the page would play on
            _close(stepper)

    def draw(self) -> None:
        was_drawing, self._is_drawing = self._is_drawing, True
        try:
            self.prompt.value = self.explorer.prompt
            if self.explorer.prompt:
                self._draw_pictures()
            else:
                self._give_up(notice(EMPTY, markup.ORANGE, "status"))
        except Exception as error:  # such as NaN weights, or a fault in a student's layer
            self._give_up(notice(f"{type(error).__name__}: {error}"))
        finally:
            self._is_drawing = was_drawing

    def _draw_pictures(self) -> None:
        """What needs only the forward pass is sent before the backward pass starts."""
        before, scene = self.shown, self._current_scene()
        is_new = not before or (before.run, before.target) != (scene.run, scene.target)
        self.candidates.value = pictures.candidates(scene)
        self.attention.value = attention(scene)
        if is_new:
            self._mark("al-waiting")
            self._close_block()
        self._match_controls(scene)
        self.tokens.value = pictures.tokens(scene)
        if is_new:
            self.heads.value = pictures.heads(scene)
            self.lens.value = pictures.lens(scene)
        self.forecast.value = pictures.forecast(scene)
        is_retrained = before and before.version is not scene.version
        self.message.value = notice(CHANGED, markup.BLUE, "status") if is_retrained else ""
        self.shown = scene
        self._mark(None)

    def _match_controls(self, scene: Scene) -> None:
        off = scene.run.off
        self.head_buttons.index = scene.layer * self._heads + scene.head
        self.temperature.max = max(self.temperature.max, scene.temperature)
        self.temperature.value = scene.temperature
        self.head_switch.description = "Head on" if (scene.layer, scene.head) in off else "Head off"
        self.layer_switch.description = "Layer on" if self._layer_heads() <= off else "Layer off"
        self.all_on_button.disabled = not off

    def _give_up(self, reason: str) -> None:
        self.message.value, self.shown = reason, None
        self._close_block()
        self._mark("al-failed")

    def _mark(self, state: str | None) -> None:
        """The style rules dim what is out of date."""
        for name in ("al-waiting", "al-failed"):
            (self.results.add_class if name == state else self.results.remove_class)(name)


def _close(widget: Any) -> None:
    """ipywidgets keeps every open widget for ever, and a Stepper holds all of a block's arrays."""
    for part in [*getattr(widget, "children", ()), *vars(widget).values()]:
        if isinstance(part, widgets.DOMWidget):
            _close(part)
    widget.close()
