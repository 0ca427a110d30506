"""`al.Playground`: a small network that learns points in the plane while you watch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from autograd_lab.widgets.playground.experiment import Experiment
from autograd_lab.widgets.playground.settings import CONTROLS, one_of

if TYPE_CHECKING:
    from autograd_lab.widgets.playground.view import PlaygroundView

__all__ = ["Playground"]


class Playground(Experiment):
    """Leave it at the end of a cell and press Run. Keywords preset the fields of `Settings`.

    `data` names a set, or is your own `(X, y)` with two columns. `hide` lists controls to omit.

    >>> playground = al.Playground("xor", features=["x1*x2"], layers=[], hide=["optimizer"])
    >>> playground.train(epochs=5).measures()["test_accuracy"] > 0.95
    True
    """

    def __init__(self, data: Any = "circle", *, hide: Iterable[str] = (), **settings: Any) -> None:
        names = [hide] if isinstance(hide, str) else hide
        self.hidden = frozenset(one_of("a control to hide", name, CONTROLS) for name in names)
        self._view: PlaygroundView | None = None
        super().__init__(data, **settings)

    @property
    def view(self) -> PlaygroundView:
        """The live view. It is built on first use, so a script never imports the widgets."""
        if self._view is None:
            from autograd_lab.widgets.playground.view import PlaygroundView

            self._view = PlaygroundView(self)
        return self._view

    def changed(self) -> None:
        if self._view is not None:
            self._view.live.refresh()

    def _ipython_display_(self) -> None:
        self.view.live.display(self.view.widget, self.view.still)

    def __repr__(self) -> str:
        sizes = "-".join(map(str, self.sizes))
        return f"Playground({self.settings.data}, network {sizes}, epoch {self.trainer.epoch})"
