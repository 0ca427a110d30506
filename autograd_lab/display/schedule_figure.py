"""Draws a schedule as a U: forward down the left, backward up the middle, the update on the right.

The places follow from the order of the steps, so they are set here and Graphviz only draws.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autograd_lab.core.leaves import Literal
from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.schedule import Schedule
from autograd_lab.display import dot, markup
from autograd_lab.display.canvas import Canvas, Place
from autograd_lab.display.dot import FADED, QUIET, SMALL, shape_text, text, text_width
from autograd_lab.display.folding import summary
from autograd_lab.display.markup import INK, PAPER, PHASE_COLOURS, PURPLE
from autograd_lab.display.schedule_layout import Band, Box, arrange

ROW, BOX_HEIGHT, TITLE_HEIGHT, HEADER_HEIGHT = 32, 21, 13, 28
GAPS = {"forward": 34, "backward": 62, "update": 42}  # to the left of each column
MOST_SOURCES = 3  # beside one box
MOST_OPERANDS = 4
HEADERS = {"forward": "forward ↓", "backward": "backward ↑", "update": "update ↓"}


@dataclass
class Words:
    """What a box says, from left to right."""

    number: str
    result: str
    rest: str
    shape: str
    origin: str  # for a backward step, the forward step that it differentiates
    saved: bool

    @property
    def width(self) -> float:
        small = text_width(self.number + self.shape + self.origin + "●" * self.saved, SMALL)
        return 1.08 * text_width(self.result) + text_width(self.rest) + small + 36


class ScheduleFigure:
    """`dot` is the drawing, and `places` says where each step's box is, by its node."""

    def __init__(
        self,
        schedule: Schedule,
        fold: bool | None = None,
        ran: Callable[[Tensor], bool] = lambda node: True,
    ) -> None:
        self.schedule, self.ran, self.canvas = schedule, ran, Canvas()
        self.dot = self.canvas.figure
        self.numbers = {node: number for number, node in enumerate(schedule.nodes, 1)}
        self.saved = {
            x
            for node in schedule.nodes
            if node.site.phase == "backward" and not _op(node).endswith("_like")
            for x in node.inputs
            if x.site.phase == "forward" and x.role != "constant"
        }
        self.places: dict[Tensor, Place] = {}
        bands, update = arrange(schedule, fold)
        self.columns = {
            "forward": [box for band in bands for box in band.forward],
            "backward": [box for band in reversed(bands) for box in band.backward],
            "update": update,
        }
        self.words = {box[0]: self._words(box) for boxes in self.columns.values() for box in boxes}
        self.sources = self._sources()
        self._add_columns()
        bottom = self._add_bands(bands)
        for row, box in enumerate(update):
            self._add_box(box, HEADER_HEIGHT + TITLE_HEIGHT + (row + 0.5) * ROW)
        self._add_edges()
        self._add_key(max(bottom, HEADER_HEIGHT + TITLE_HEIGHT + len(update) * ROW) + 14)

    def _name(self, x: Tensor) -> str:
        if isinstance(x, Literal) and x.name is None and x.size:
            first = x.value.flat[0].item()
            if not x.shape:
                return markup.number(first, 6)
            if first in (0, 1) and (x.value == first).all():
                return "ones" if first else "zeros"
        return markup.shorten(self.schedule.names[x], 28)

    def _words(self, box: Box) -> Words:
        node, numbers = box[-1], [self.numbers[node] for node in box]
        if len(box) > 1:
            ops = summary((_op(node) for node in box if node.op and not node.op.is_view), 2)
            rest = markup.shorten(f"  {ops}" if ops else "", 34)
            return Words(
                f"{min(numbers)}–{max(numbers)}", f"{len(box):,} steps", rest, "", "", False
            )
        operands = [self._name(x) for x in node.inputs[:MOST_OPERANDS]]
        if len(node.inputs) > MOST_OPERANDS or len(", ".join(operands)) > 40:
            operands = [operands[0], "…"]
        operands += node.op.settings() if node.op else []
        call = markup.shorten(f" = {_op(node)}({', '.join(operands)})", 58)
        origin = self.numbers.get(self.schedule.origin_of(node))  # type: ignore[arg-type]
        shape = markup.shorten(shape_text(node.shape), 20) if node.shape else ""
        tie = f"∂{origin}" if origin else ""
        return Words(str(numbers[0]), self._name(node), call, shape, tie, node in self.saved)

    def _sources(self) -> dict[Tensor, list[Tensor]]:
        """The feeds and weights to draw, beside the first box that reads them."""
        beside, seen = {}, set()
        for box in self.columns["forward"]:
            roles = ("input", "target", "parameter") if len(box) == 1 else ("input", "target")
            operands = dict.fromkeys(x for node in box for x in node.inputs if x.op is None)
            named = [x for x in operands if x.role in roles or (len(box) == 1 and x.name)]
            beside[box[0]] = [x for x in named if x not in seen][:MOST_SOURCES]
            seen.update(named)
        return beside

    def _add_columns(self) -> None:
        names = [self._name(x) for sources in self.sources.values() for x in sources]
        self.gutter = right = max((text_width(name) + 40 for name in names), default=0)
        self.spans: dict[str, tuple[float, float]] = {}  # the left edge and the width
        for phase, boxes in self.columns.items():
            if boxes:
                left, width = right + GAPS[phase], max(self.words[box[0]].width for box in boxes)
                self.spans[phase], right = (left, width), left + width
                title = text(HEADERS[phase], PHASE_COLOURS[phase], 14, bold=True)
                self.canvas.write(title, left, HEADER_HEIGHT / 2 - 2, width)

    def _add_bands(self, bands: Sequence[Band]) -> float:
        """Returns where they end."""
        edges = [sum(span) for phase, span in self.spans.items() if phase != "update"]
        top, width = float(HEADER_HEIGHT), max(edges, default=0) + 8
        for band in bands:
            heights = [max(1, len(self.sources[box[0]])) * ROW for box in band.forward]
            title = TITLE_HEIGHT if band.title else 0
            inner = max(sum(heights), len(band.backward) * ROW)
            self.canvas.shade(-6, top, width + 6, title + inner + 2)
            if band.title:
                self.canvas.write(text(band.title, QUIET, SMALL, length=90), -2, top + 9, width)
            y = top + title + (inner - sum(heights)) / 2
            for box, height in zip(band.forward, heights):
                self._add_box(box, y + height / 2)
                for row, source in enumerate(self.sources[box[0]]):
                    self._add_source(source, y + (row + 0.5) * ROW)
                y += height
            y = top + title + (inner + len(band.backward) * ROW) / 2
            for row, box in enumerate(band.backward):
                self._add_box(box, y - (row + 0.5) * ROW)
            top += title + inner + 5
        return top

    def _add_source(self, x: Tensor, y: float) -> None:
        place = self.places[x] = Place(f"in_{self.schedule.names[x]}", 0, y, self.gutter, 24)
        words = text(self._name(x)) + (text(" ●", PURPLE, SMALL) if x in self.saved else "")
        self.canvas.node(place, dot.label(words), **dot.look(str(x.role)))

    def _add_box(self, box: Box, y: float) -> None:
        phase, words = box[0].site.phase, self.words[box[0]]
        left, width = self.spans[phase]
        place = Place(f"step{self.numbers[box[0]]}", left, y, width, BOX_HEIGHT)
        self.places |= dict.fromkeys(box, place)
        dead = not any(map(self.ran, box))
        colour, ink, quiet = (FADED,) * 3 if dead else (PHASE_COLOURS[phase], INK, QUIET)
        middle = text(f" {words.result}", ink, bold=True)
        right = text(words.shape, quiet, SMALL)
        right += text(f" {words.origin}", markup.BLUE, SMALL, bold=True) if words.origin else ""
        right += text(" ●", PURPLE, SMALL) if words.saved else ""
        cells = (
            f'<td width="18" bgcolor="{colour}">'
            f"{text(words.number, PAPER, 11, bold=True)}</td>"
            f'<td align="left" width="{self._room(words, width):.0f}">'
            f'{middle}{text(words.rest, ink)}</td><td align="right">{right}</td>'
        )
        table = f'<table border="0" cellspacing="0" cellpadding="2" width="{width - 4:.0f}">'
        self.canvas.node(
            place,
            f"<{table}<tr>{cells}</tr></table>>",
            shape="box",
            style="filled,dashed" if dead else "filled",
            color=colour,
            fillcolor=PAPER if dead else dot.pale(colour, 0.1),
        )

    @staticmethod
    def _room(words: Words, width: float) -> float:
        """The width of the middle cell, which takes up all the slack."""
        small = text_width(f"{words.shape} {words.origin}{' ●' * words.saved}", SMALL)
        return width - small - max(18, text_width(words.number, 11) + 4) - 10

    def _add_edges(self) -> None:
        drawn = set()
        for boxes in self.columns.values():
            for previous, box in zip([None, *boxes], boxes):
                head = self.places[box[0]]
                for node in box:
                    for x in node.inputs:
                        tail = self.places.get(x)
                        is_far_source = x.op is None and node.site.phase != "forward"
                        if tail in (None, head) or is_far_source or (tail, head) in drawn:
                            continue
                        assert tail is not None
                        drawn.add((tail, head))
                        follows = previous is not None and self.places[previous[0]] is tail
                        self._add_edge(x, node, follows)

    def _add_edge(self, x: Tensor, node: Tensor, follows: bool) -> None:
        tail, head, phase = self.places[x], self.places[node], node.site.phase
        style = {"color": dot.LINE if x.op is None else PHASE_COLOURS[phase]}
        if x in self.saved and phase == "backward":
            style = {"color": PURPLE, "style": "dashed"}
        if not (self.ran(x) and self.ran(node)):
            style = {"color": FADED, "style": "dashed"}
        if follows:
            self.canvas.straight(tail, head, **style)
        elif tail.left == head.left:
            self.canvas.arc(tail, head, on_left=phase != "update", **style)
        else:
            self.canvas.across(tail, head, **style)

    def _add_key(self, y: float) -> None:
        left = 0.0
        for role in dict.fromkeys(x.role for xs in self.sources.values() for x in xs):
            place = Place(f"key_{role}", left, y, 70, 19)
            self.canvas.node(place, dot.label(text(str(role), QUIET, SMALL)), **dot.look(str(role)))
            left += 78
        if self.columns["backward"]:
            key = text("●", PURPLE, SMALL) + text(" saved for backward     ", QUIET, SMALL)
            key += text("∂n", markup.BLUE, SMALL, bold=True) + text(
                " differentiates step n", QUIET, 10
            )
            self.canvas.write(key, left + 8, y, 260)


def _op(node: Tensor) -> str:
    assert node.op is not None
    return node.op.name
