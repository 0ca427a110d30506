"""Draws a step that holds a body: its own box on top, and under it a frame with the body's steps.

The body runs the way that its column does. A loop's carry is fed back along the right side.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from autograd_lab.core.tensor import Tensor
from autograd_lab.display import dot, markup
from autograd_lab.display.bodies import Body, caption
from autograd_lab.display.canvas import Canvas, Place
from autograd_lab.display.dot import FADED, text, text_width
from autograd_lab.display.markup import INK, ORANGE, PAPER, PHASE_COLOURS, PURPLE
from autograd_lab.display.schedule_layout import Box, body_boxes
from autograd_lab.display.step_boxes import BOX_HEIGHT, ROW, Captions
from autograd_lab.ir.block import BlockOp

LINE, GAP = 14, ROW - BOX_HEIGHT
INSET = 30  # on both sides, for the arrows
MOST_LINES = 5  # in one box of ports


class Ports(NamedTuple):
    """A rounded box where values enter or leave the body."""

    id: str
    lines: list[str]
    colour: str
    gives: Sequence[Tensor] = ()
    takes: Sequence[Tensor] = ()

    @property
    def height(self) -> float:
        return LINE * len(self.lines) + 5


def frames_of(captions: Captions, boxes: Sequence[Box], room: int | None) -> dict[Tensor, Frame]:
    """The bodies share `room` rows, or have all they need if it is None. Too many stay closed."""
    holders = [box[0] for box in boxes if len(box) == 1 and isinstance(box[0].op, BlockOp)]
    share = room and room // max(len(holders), 1)
    return {} if share == 0 else {node: Frame(captions, node, share) for node in holders}


class Frame:
    def __init__(self, outer: Captions, node: Tensor, room: int | None) -> None:
        number = outer.numbers[node]
        self.body = body = Body(outer.schedule, number, outer.ends)
        self.outer, self.id, self.phase = outer, outer.id([node]), node.site.phase
        saved = {port.inner for port in body.saved}
        self.captions = Captions(body.schedule, saved, f"{outer.prefix}{number}.", body.ends)
        self.boxes = body_boxes(body.schedule, room)
        self.words = {box[0]: self.captions.words(box) for box in self.boxes}
        self.frames = frames_of(self.captions, self.boxes, room and room // 3)
        self.entering, self.leaving = self._ports()
        self.notes = [(caption(body.op), INK), *((line, PURPLE) for line in self._saved())]

        ports = [*self.entering, *self.leaving]
        widths = [words.width for words in self.words.values()]
        widths += [frame.width for frame in self.frames.values()]
        widths += [text_width(line, 11) + 24 for each in ports for line in each.lines]
        notes = (text_width(line, 11) + 30 for line, _ in self.notes)
        self.width: float = max(max(widths, default=0) + 2 * INSET, *notes)
        heights = [*(each.height for each in ports), *map(self._height, self.boxes)]
        self.height: float = BOX_HEIGHT + LINE * len(self.notes) + sum(heights)
        self.height += GAP * (len(heights) + 1)

    def _height(self, box: Box) -> float:
        return self.frames[box[0]].height if box[0] in self.frames else BOX_HEIGHT

    def _ports(self) -> tuple[list[Ports], list[Ports]]:
        body, inner, outer = self.body, self.captions.name, self.outer.name
        row = "[t]" if body.loop else ""
        carries = [(inner(x), outer(start)) for x, start in body.carries_in]
        starts = [f"{name}, which starts as {start}" for name, start in carries]
        inputs = [f"{inner(x)} = {outer(whole)}{row}" for x, whole in body.inputs]
        outputs = [f"{outer(whole)}{row} = {inner(x)}" for x, whole in body.outputs]
        ends = [
            f"next {name} = {inner(x)}, which ends as {outer(end)}"
            for (name, _), (x, end) in zip(carries, body.carries_out)
        ]
        entering = [
            Ports("carry", _few(starts), ORANGE, gives=[x for x, _ in body.carries_in]),
            Ports("in", _few(inputs), markup.GREY, gives=[x for x, _ in body.inputs]),
        ]
        leaving = [
            Ports("out", _few(outputs), markup.GREY, takes=[x for x, _ in body.outputs]),
            Ports("next", _few(ends), ORANGE, takes=[x for x, _ in body.carries_out]),
        ]
        return [each for each in entering if each.lines], [each for each in leaving if each.lines]

    def _saved(self) -> list[str]:
        pairs = [f"{self.captions.name(x)} as {self.outer.name(y)}" for x, y in self.body.saved]
        more = f" and {len(pairs) - 3:,} more" * (len(pairs) > 3)
        return [f"● saves {', '.join(pairs[:3])}{more}"] if pairs else []

    def draw(self, canvas: Canvas, head: Place, dead: bool) -> None:
        """Under `head`, the place of the step's own box, which is to be drawn over the frame."""
        colour, top = FADED if dead else PHASE_COLOURS[self.phase], head.y - head.height / 2
        outline = self.outline(head)._replace(id=f"{self.id}_frame")
        canvas.node(outline, "", shape="box", style="filled", color=colour, fillcolor=PAPER)
        for i, (line, ink) in enumerate(self.notes):
            words = text(line, FADED if dead else ink, 11, bold=i == 0, length=120)
            y = top + BOX_HEIGHT + (i + 0.5) * LINE + 4
            canvas.write(words, head.left + 8, y, head.width - 16, f"{self.id}_note{i}")

        # `y` is where the next box begins, and `way` is 1 down the page and -1 up it.
        way = -1 if self.phase == "backward" else 1
        y = top + (BOX_HEIGHT + LINE * len(self.notes) + GAP if way == 1 else self.height - GAP)
        left, width = head.left + INSET, head.width - 2 * INSET
        column: list[tuple[Place, Sequence[Tensor]]] = []  # each box's outline, and what it reads
        makers: dict[Tensor, Place] = {}
        items: list[Ports | Box] = [*self.entering, *self.boxes, *self.leaving]
        for item in items:
            height = item.height if isinstance(item, Ports) else self._height(item)
            id = f"{self.id}_{item.id}" if isinstance(item, Ports) else self.captions.id(item)
            place = Place(id, left, y + way * height / 2, width, height)
            if isinstance(item, Ports):
                _draw_ports(canvas, item, place, dead)
                gives, takes = item.gives, item.takes
            else:
                self._draw_box(canvas, item, place, dead)
                gives, takes = self.captions.outputs(item), [x for n in item for x in n.inputs]
            makers |= dict.fromkeys(gives, place)
            column.append((place, takes))
            y += way * (height + GAP)

        for (previous, _), (place, takes) in itertools.pairwise(column):
            for tail in dict.fromkeys(makers[x] for x in takes if x in makers):
                if tail is previous:
                    canvas.straight(tail, place, color=colour)
                elif tail is not place:
                    canvas.arc(tail, place, on_left=True, color=colour)
        if self.body.carries_in:
            canvas.feed_back(column[-1][0], column[0][0], color=FADED if dead else ORANGE)

    def outline(self, head: Place) -> Place:
        """The place of the whole frame, from that of the step's own box."""
        return head._replace(y=head.y + (self.height - head.height) / 2, height=self.height)

    def _draw_box(self, canvas: Canvas, box: Box, whole: Place, dead: bool) -> None:
        head = whole._replace(y=whole.y - (whole.height - BOX_HEIGHT) / 2, height=BOX_HEIGHT)
        if box[0] in self.frames:
            self.frames[box[0]].draw(canvas, head, dead)
        self.words[box[0]].draw(canvas, head, box[-1].site.phase, dead)


def _few(lines: list[str]) -> list[str]:
    if len(lines) <= MOST_LINES:
        return lines
    return [*lines[: MOST_LINES - 1], f"and {len(lines) - MOST_LINES + 1:,} more"]


def _draw_ports(canvas: Canvas, ports: Ports, place: Place, dead: bool) -> None:
    colour, ink = (FADED, FADED) if dead else (ports.colour, INK)
    label = dot.left_label([text(x, ink, 11, length=120) for x in ports.lines], place.width - 16)
    fill = PAPER if dead else dot.pale(colour)
    canvas.node(place, label, shape="box", style="filled,rounded", color=colour, fillcolor=fill)
