"""Lets the page ask for each frame of a run, so that no run goes on unseen."""

from __future__ import annotations

import ipywidgets as widgets
from traitlets import Bool, Int, Unicode


class Heartbeat(widgets.DOMWidget, widgets.CoreWidget):  # type: ignore[misc]
    """A hidden slider that answers `ping` for as long as it is on a page.

    A slider's view moves a value that is too large back to the maximum, and tells the kernel.
    That needs no JavaScript of ours, and no timer, which a browser slows in a background tab.
    """

    _model_name = Unicode("IntSliderModel").tag(sync=True)
    _view_name = Unicode("IntSliderView").tag(sync=True)
    _view_count = Int(0).tag(sync=True)  # the page counts its views if this starts as a number
    continuous_update = Bool(False).tag(sync=True)
    max = Int(1).tag(sync=True)
    value = Int(0).tag(sync=True)

    def __init__(self) -> None:
        super().__init__(layout={"display": "none"})

    def ping(self) -> None:
        """Each ping has a new number, so that a late answer, or a second page's, is known."""
        with self.hold_sync():
            self.max += 1
            self.value = self.max + 1
