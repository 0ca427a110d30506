"""Where the view's widgets go, and the style rules that lay buttons over two of its pictures."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

from autograd_lab.widgets.language_explorer.pictures import CANDIDATE_ROW, HEAD_MARGIN, HEAD_ROW
from autograd_lab.widgets.still import style

if TYPE_CHECKING:
    from autograd_lab.widgets.language_explorer.view import View

RULES = f"""
.al-language {{max-width: 1000px; color: var(--jp-widgets-color)}}
.al-language .widget-box {{overflow: visible; min-width: 0}}
.al-language .al-picture {{margin: 0}}
.al-language .al-picture > .widget-html-content {{line-height: 1.3; min-width: 0}}
.al-language .al-card {{flex: 1 1 340px; margin: 4px; padding: 8px 10px; box-sizing: border-box;
    border: 1px solid rgba(138,138,138,0.35); border-radius: 8px}}
.al-language .al-card:empty {{display: none}}
.al-language .al-controls {{align-items: center; flex-wrap: wrap; margin-top: auto}}
.al-language .al-controls > * {{width: auto; flex: 1 1 auto}}
.al-language .al-controls > button {{padding: 0 6px; border-radius: 4px}}
.al-language .al-controls > .widget-text {{width: 140px}}
.al-language .al-controls > .widget-hslider {{width: 100%}}
.al-language .al-controls .widget-label {{width: auto}}
.al-language .al-top {{align-items: center; margin: 2px}}
.al-language .al-top > * {{flex: 1 1 0; width: auto; min-width: 0}}
.al-language .al-top > button {{flex: none; border-radius: 4px}}
.al-language textarea {{font-size: 15px; border-radius: 8px; padding: 6px 10px; resize: vertical}}

.al-language .al-under {{position: relative; margin-bottom: 4px}}
.al-language .al-over {{position: absolute; left: 0; right: 0; bottom: 0; margin: 0; width: auto}}
.al-language .al-over button.jupyter-button {{margin: 0; padding: 0; width: 100%; min-width: 0;
    height: {CANDIDATE_ROW}px; border-radius: 4px; font-size: 0;
    background: none !important; box-shadow: none !important}}
.al-language .al-over button.jupyter-button:is(:hover, :focus-visible) {{
    outline: 1px solid var(--jp-widgets-color, grey); outline-offset: -1px}}
.al-language .al-grid {{left: {HEAD_MARGIN}px}}
.al-language .al-grid > div {{display: grid; width: 100%}}
.al-language .al-grid button.jupyter-button {{height: {HEAD_ROW}px}}
.al-language .al-over.al-grid button.jupyter-button.mod-active {{
    outline: 2px solid var(--jp-widgets-color, grey); outline-offset: -2px}}

.al-language .al-waiting .al-late {{opacity: 0.4; transition: opacity 0.1s 0.2s}}
.al-language .al-failed {{opacity: 0.15; pointer-events: none}}"""


def rules() -> Any:
    return widgets.HTML(style(RULES), layout={"display": "none"})


def canvases(count: int) -> list[Any]:
    return [widgets.HTML().add_class("al-picture") for _ in range(count)]


def prompt_row(view: View) -> Any:
    return widgets.HBox([view.prompt, view.refresh_button]).add_class("al-top")


def results(view: View, heads: int) -> Any:
    for picture in (view.tokens, view.heads, view.forecast, view.lens):
        picture.add_class("al-late")  # these arrive after the probabilities
    columns = f"grid-template-columns: repeat({heads}, 1fr)"
    grid_rule = style(f".al-language .al-grid-{heads} > div {{{columns}}}")
    view.head_buttons.add_class("al-grid").add_class(f"al-grid-{heads}")
    next_token = _card(
        _overlaid(view.candidates, widgets.VBox(view.candidate_buttons)),
        _controls(view.temperature, view.other, view.append_button, view.sample_button),
    )
    switches = view.head_switch, view.layer_switch, view.all_on_button
    grid = _card(_overlaid(view.heads, view.head_buttons), view.forecast, _controls(*switches))
    cards = (
        [next_token, grid],
        [_card(view.lens, _controls(view.open_button)), _card(view.attention)],
    )
    pairs = [widgets.HBox(pair, layout={"flex_flow": "row wrap"}) for pair in cards]
    hidden = widgets.HTML(grid_rule, layout={"display": "none"})
    block = widgets.HBox([view.block.add_class("al-card")])
    return widgets.VBox([hidden, widgets.HBox([_card(view.tokens)]), *pairs, block])


def block_header(view: View) -> Any:
    return widgets.HBox([view.block_title, view.close_button]).add_class("al-top")


def _card(*children: Any) -> Any:
    return widgets.VBox(children).add_class("al-card")


def _controls(*children: Any) -> Any:
    return widgets.HBox(children).add_class("al-controls")


def _overlaid(picture: Any, buttons: Any) -> Any:
    """Invisible buttons over the last rows of a picture."""
    return widgets.VBox([picture, buttons.add_class("al-over")]).add_class("al-under")
