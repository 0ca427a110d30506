"""How things show themselves in a notebook. The core calls in through `core/showable.py`.

`markup` writes HTML, `latex` writes formulas and `dot` writes Graphviz labels: all escaping is in
those three. `typeset` turns a formula into HTML. The figures are built on them, and the pages put
figures and tables together. The pages load on the first call below, so that using only `markup`
costs nothing.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autograd_lab.display.drawing import Drawing

__all__ = ["bundle", "draw", "to_dot"]


def bundle(thing: object) -> dict[str, str]:
    """The plain and the rich form of a thing, by MIME type.

    >>> bundle(al.tensor(2.0))["text/plain"]
    'tensor(2.)'
    """
    from autograd_lab.display import pages

    return pages.bundle(thing)


def draw(thing: object, path: str | os.PathLike[str] | None = None, **options: Any) -> Drawing:
    """A graph, view, program, schedule or trace as a picture. See `figures.drawing_of`.

    >>> draw(al.Graph(al.relu(al.input("x", (None, 4)))))
    Drawing of a graph of 2 nodes
    """
    from autograd_lab.display.figures import drawing_of

    drawing = drawing_of(thing, **options)
    if path is not None:
        drawing.save(path)
    return drawing


def to_dot(thing: object, **options: Any) -> Any:
    """The same picture as a `graphviz.Digraph`."""
    return draw(thing, **options).dot
