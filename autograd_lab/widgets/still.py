"""Shows a widget together with a still picture, which takes its place in a reopened notebook.

A saved notebook does not hold its widgets. JupyterLab prefers a widget to any other form of the
same output, even one that it cannot find. So the picture is an output of its own, and style rules
show one of the two. An untrusted notebook loses the rules and the widget, and shows the picture.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets
from IPython.display import display, publish_display_data

from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# Hide the picture before a live widget, or else the widget, the only output with no MIME type.
ONE_OF_THE_TWO = """
.jp-OutputArea-child:has(.al-still):has(+ * .al-live),
.jp-OutputArea-child:has(.al-still) + :not(:has(.al-live, [data-mime-type])) {display: none}"""
# The page marks a widget as disconnected when its kernel restarts.
WHEN_DISCONNECTED = """
.al-live:not(.jupyter-widgets-disconnected) .al-disconnected {display: none}
.al-live::before, .al-live .jupyter-widgets-disconnected::before {display: none}
.al-live.jupyter-widgets-disconnected > :last-child {opacity: 0.4; pointer-events: none}"""
DISCONNECTED = "The kernel has restarted, so these controls are dead. Run the cells again."


class Still:
    """The picture's output. Making one displays the picture, and then the widget.

    `bundle` holds the picture as "text/html" and "text/plain".
    """

    def __init__(self, widget: Any, bundle: Mapping[str, Any]) -> None:
        # Outside JupyterLab a picture is found by its name, which is the same in every run.
        self._name = f"al-still-{zlib.crc32(bundle['text/plain'].encode()):x}"
        self._shown = self._wrapped(bundle)
        self._handle = display(self._shown, raw=True, display_id=True)  # type: ignore[no-untyped-call]

        hidden = f".{self._name}:not(.jp-OutputArea *) {{display: none}}"
        notice = tag("div", markup.note(DISCONNECTED), **{"class": "al-disconnected"})
        header = widgets.HTML(style(hidden + WHEN_DISCONNECTED) + notice, layout={"margin": "0"})
        box = widgets.VBox([header, widget]).add_class("al-live")
        view = {"version_major": 2, "version_minor": 0, "model_id": box.model_id}
        publish_display_data({WIDGET_VIEW: view, "text/plain": ""})  # type: ignore[no-untyped-call]

    def update(self, bundle: Mapping[str, Any]) -> None:
        """Change the picture that the notebook will save."""
        if (wrapped := self._wrapped(bundle)) != self._shown:
            self._shown = wrapped
            self._handle.update(wrapped, raw=True)

    def _wrapped(self, bundle: Mapping[str, Any]) -> dict[str, str]:
        parts = style(ONE_OF_THE_TWO), Html(bundle["text/html"])
        picture = tag("div", *parts, **{"class": f"al-still {self._name}"})
        return markup.mime(bundle["text/plain"], picture)


def style(rules: str) -> Html:
    return tag("style", Html(rules))
