"""The one hook through which the core reaches the display package."""

from typing import Any

from autograd_lab.core.context import Setting


def show(thing: object) -> dict[str, Any]:
    from autograd_lab.display import bundle  # loaded late: scripts never pay for drawing

    with Setting(in_rule=True):
        return bundle(thing)


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


class Showable:
    """Gives a class a rich form in Jupyter. Its `repr` is the plain form."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return show(self)


class Drawable(Showable):
    """Something that is drawn by Graphviz."""

    def to_dot(self, **options: Any) -> Any:
        """The drawing as a `graphviz.Digraph`."""
        from autograd_lab.display import to_dot

        return to_dot(self, **options)

    def draw(self, path: Any = None, **options: Any) -> Any:
        """The drawing, to show in a notebook. With a path, it is also saved as SVG, PNG or PDF."""
        from autograd_lab.display import draw

        return draw(self, path, **options)
