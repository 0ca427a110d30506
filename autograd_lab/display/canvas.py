"""A Graphviz drawing whose places are given. Sizes are in points, and y runs down the page."""

from __future__ import annotations

from typing import NamedTuple

from autograd_lab.display import dot

ARROW = 6  # the length of an arrow's head
SHADE = "#F4F4F4"

Point = tuple[float, float]


class Place(NamedTuple):
    id: str
    left: float
    y: float  # of the middle
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width


class Canvas:
    def __init__(self) -> None:
        self.figure = dot.new_graph(layout="nop2", outputorder="nodesfirst")
        self.figure.node_attr.update(fixedsize="shape", margin="0")

    def node(self, place: Place, label: str, **attributes: str) -> None:
        self.figure.node(
            place.id,
            label,
            id=place.id,
            pos=_written((place.left + place.width / 2, place.y)),
            width=f"{place.width / 72:.3f}",
            height=f"{place.height / 72:.3f}",
            **attributes,
        )

    def write(self, words: str, left: float, y: float, width: float, id: str = "") -> None:
        """Text made by `dot.text`, starting at `left`."""
        place = Place(id or f"text{len(self.figure.body)}", left, y, width, 12)
        self.node(place, dot.left_label([words], width), shape="none")

    def shade(self, left: float, top: float, width: float, height: float) -> None:
        place = Place(f"band{len(self.figure.body)}", left, top + height / 2, width, height)
        self.node(place, "", shape="box", style="filled", color=SHADE)

    def straight(self, tail: Place, head: Place, **style: str) -> None:
        """To the next box in a column."""
        x, way = tail.left + 40, 1 if head.y > tail.y else -1
        start, tip = (x, tail.y + way * tail.height / 2), (x, head.y - way * head.height / 2)
        end = (x, tip[1] - way * ARROW)
        self._edge(tail, head, [start, start, end, end], tip, style)

    def arc(self, tail: Place, head: Place, on_left: bool, **style: str) -> None:
        """Past other boxes in a column. A longer arc swings out further."""
        x, way = (tail.left, -1) if on_left else (tail.right, 1)
        out = x + way * min(14 + abs(head.y - tail.y) / 10, 34)
        shift = 4 if head.y > tail.y else -4
        start, end = tail.y + shift, head.y - shift
        curve = [(x, start), (out, start), (out, end), (x + way * ARROW, end)]
        self._edge(tail, head, curve, (x, end), style)

    def feed_back(self, tail: Place, head: Place, color: str) -> None:
        """Against the flow of a column, along its right side."""
        x, out, bend = tail.right, tail.right + 20, 10 if head.y > tail.y else -10
        start, end = (out, tail.y), (out, head.y)
        curve = [(x, tail.y), start, start, (out, tail.y + bend)]
        curve += [(out, tail.y + bend), (out, head.y - bend), (out, head.y - bend)]
        curve += [end, end, (x + ARROW + 3, head.y)]
        self._edge(tail, head, curve, (x, head.y), {"color": color, "penwidth": "2.2"})

    def across(self, tail: Place, head: Place, **style: str) -> None:
        """To another column."""
        way = 1 if head.left > tail.left else -1
        start, tip = (tail.right, head.left) if way == 1 else (tail.left, head.right)
        end = tip - way * ARROW
        middle = (start + end) / 2
        curve = [(start, tail.y), (middle + 4, tail.y), (middle - 4, head.y), (end, head.y)]
        self._edge(tail, head, curve, (tip, head.y), style)

    def _edge(
        self, tail: Place, head: Place, curve: list[Point], tip: Point, style: dict[str, str]
    ) -> None:
        pos = f"e,{_written(tip)} {' '.join(map(_written, curve))}"
        self.figure.edge(tail.id, head.id, id=f"{tail.id}--{head.id}", pos=pos, **style)


def _written(point: Point) -> str:
    return f"{point[0]:.1f},{-point[1]:.1f}"
