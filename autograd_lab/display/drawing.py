"""Lays out DOT with the Graphviz that pygraphviz bundles, so no `dot` program is needed."""

from __future__ import annotations

import functools
import os
import re
import threading
from pathlib import Path

import graphviz

from autograd_lab.display import markup
from autograd_lab.display.dot import FONT

FORMATS = ("svg", "png", "pdf")
PNG_DPI = 144
NEEDLESS = r' (class|font-family|xml:space)="[^"]*"| text-anchor="start"|(?<=\.\d)\d+'
LOCK = threading.Lock()  # Graphviz keeps global state


class Drawing:
    """A picture that a notebook shows, and that saves as SVG, PNG or PDF."""

    def __init__(
        self, dot: graphviz.Digraph, description: str, zoom: float = 1, scrolls: bool = False
    ) -> None:
        self.dot, self.description, self.zoom = dot, description, zoom
        self.scrolls = scrolls  # sideways, since shrinking it to fit would make it unreadable

    def render(self, format: str) -> bytes:
        import pygraphviz  # compiled code, which nothing but a drawing should need

        with LOCK:
            _load_fonts()
            graph = pygraphviz.AGraph(string=self.dot.source)
            if format == "png":
                graph.graph_attr["dpi"] = PNG_DPI
            return bytes(graph.draw(format=format, prog="dot"))

    @functools.cached_property
    def svg(self) -> str:
        """Without what no viewer needs, since notebooks are stored with their outputs."""
        svg = self.render("svg").decode()
        svg = re.sub(r"<!--.*?-->|<title>.*?</title>|\n", "", svg[svg.index("<svg") :], flags=re.S)
        svg = re.sub(r"<[^>]*>", lambda tag: re.sub(NEEDLESS, "", tag[0]), svg)
        box = re.findall(r'viewBox="[^"]*"', svg)[0]
        style = f"<style>text{{font-family:{FONT};white-space:pre}}</style>"
        return f'<svg xmlns="http://www.w3.org/2000/svg" {box}>{style}{svg.partition(">")[2]}'

    @functools.cached_property
    def size(self) -> tuple[int, int]:
        """Width and height in points."""
        width, height = re.findall(r'viewBox="\S+ \S+ (\S+) (\S+)"', self.svg)[0]
        return round(float(width)), round(float(height))

    def html(self, svg: str | None = None, band: tuple[float, int] | None = None) -> markup.Html:
        """As an image. `svg` is an edited copy of ours, and `band` a (top, height) to crop to."""
        width = self.size[0]
        top, height = band or (0, self.size[1])
        frame = f'width="{width}" height="{height}" viewBox="0 {top:.0f} {width} {height}"'
        svg = re.sub(r'viewBox="[^"]*"', frame, svg or self.svg, count=1)
        fit = f"max-width:{'none' if self.scrolls else '100%'};border-radius:6px"
        picture = markup.image(svg, self.description, round(width * self.zoom), style=fit)
        return markup.tag("div", picture, style="overflow-x:auto")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file, in the format that its suffix names."""
        format = Path(path).suffix.lower().lstrip(".")
        if format not in FORMATS:
            raise ValueError(f"a drawing saves as .svg, .png or .pdf, and not as {str(path)!r}")
        Path(path).expanduser().write_bytes(self.render(format))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return markup.mime(repr(self), self.html())

    def __repr__(self) -> str:
        return f"Drawing of {self.description}"


@functools.cache
def _load_fonts() -> None:
    """The bundled Fontconfig grumbles about the system's settings once, straight into the cell."""
    import pygraphviz

    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            pygraphviz.AGraph(string="digraph { a }").draw(format="svg", prog="dot")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
