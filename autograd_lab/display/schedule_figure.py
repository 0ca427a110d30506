"""Draws a schedule as a U: forward down the left, backward up the middle, the update on the right.

The places follow from the order of the steps, so they are set here and Graphviz only draws.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autograd_lab.compiler.passes.nesting import Recall
from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.schedule import Schedule
from autograd_lab.display import dot, markup
from autograd_lab.display.body_frame import frames_of
from autograd_lab.display.canvas import Canvas, Place
from autograd_lab.display.dot import FADED, QUIET, SMALL, text, text_width
from autograd_lab.display.markup import PHASE_COLOURS, PURPLE
from autograd_lab.display.schedule_layout import MOST_BODIES, Band, Box, arrange
from autograd_lab.display.step_boxes import BOX_HEIGHT, RECALLED, ROW, Captions

TITLE_HEIGHT, HEADER_HEIGHT = 13, 28
GAPS = {"forward": 34, "backward": 62, "update": 42}  # to the left of each column
MOST_SOURCES = 3  # beside one box
BODY_ROWS = {None: 64, True: MOST_BODIES, False: None}  # for all bodies together, by `fold`
HEADERS = {"forward": "forward ↓", "backward": "backward ↑", "update": "update ↓"}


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
        self.saved = {
            x
            for node in schedule.nodes
            if node.site.phase == "backward" and node.op and not node.op.name.endswith("_like")
            for x in node.inputs
            if x.site.phase == "forward" and x.role != "constant"
        }
        self.captions = Captions(schedule, self.saved)
        self.places: dict[Tensor, Place] = {}
        self.outlines: dict[Place, Place] = {}  # of the frames, by the box on top of each
        bands, update = arrange(schedule, fold)
        self.columns = {
            "forward": [box for band in bands for box in band.forward],
            "backward": [box for band in reversed(bands) for box in band.backward],
            "update": update,
        }
        boxes = [box for column in self.columns.values() for box in column]
        self.words = {box[0]: self.captions.words(box) for box in boxes}
        self.frames = frames_of(self.captions, boxes, BODY_ROWS[fold])
        self.sources = self._sources()
        self._add_columns()
        bottom = self._add_bands(bands)
        y = float(HEADER_HEIGHT + TITLE_HEIGHT)
        for box in update:
            self._add_box(box, y + self._height(box) / 2)
            y += self._height(box)
        self._add_edges()
        self._add_key(max(bottom, y) + 14)

    def _height(self, box: Box) -> float:
        """With the gap to the next box."""
        frame = self.frames.get(box[0])
        own = frame.height + ROW - BOX_HEIGHT if frame else ROW
        return max(own, len(self.sources.get(box[0], ())) * ROW)

    def _width(self, box: Box) -> float:
        frame = self.frames.get(box[0])
        return max(self.words[box[0]].width, frame.width if frame else 0)

    def _sources(self) -> dict[Tensor, list[Tensor]]:
        """The feeds and weights to draw, beside the first box that reads them."""
        beside, seen = {}, set()
        for box in self.columns["forward"]:
            roles = ("input", "target", "parameter") if len(box) == 1 else ("input", "target")
            operands = dict.fromkeys(x for node in box for x in node.inputs if x.op is None)
            named = [x for x in operands if x.role in roles or (len(box) == 1 and x.name)]
            most = 2 * MOST_SOURCES if box[0] in self.frames else MOST_SOURCES
            beside[box[0]] = [x for x in named if x not in seen][:most]
            seen.update(named)
        return beside

    def _add_columns(self) -> None:
        names = [self.captions.name(x) for sources in self.sources.values() for x in sources]
        self.gutter = right = max((text_width(name) + 40 for name in names), default=0)
        self.spans: dict[str, tuple[float, float]] = {}  # the left edge and the width
        for phase, boxes in self.columns.items():
            if boxes:
                left, width = right + GAPS[phase], max(map(self._width, boxes))
                self.spans[phase], right = (left, width), left + width
                title = text(HEADERS[phase], PHASE_COLOURS[phase], 14, bold=True)
                self.canvas.write(title, left, HEADER_HEIGHT / 2 - 2, width)

    def _add_bands(self, bands: Sequence[Band]) -> float:
        """Returns where they end."""
        edges = [sum(span) for phase, span in self.spans.items() if phase != "update"]
        top, width = float(HEADER_HEIGHT), max(edges, default=0) + 8
        for band in bands:
            down, up = (sum(map(self._height, boxes)) for boxes in (band.forward, band.backward))
            title, inner = TITLE_HEIGHT if band.title else 0, max(down, up)
            self.canvas.shade(-6, top, width + 6, title + inner + 2)
            if band.title:
                self.canvas.write(text(band.title, QUIET, SMALL, length=90), -2, top + 9, width)
            y = top + title + (inner - down) / 2
            for box in band.forward:
                self._add_box(box, y + self._height(box) / 2)
                for row, source in enumerate(self.sources[box[0]]):
                    self._add_source(source, y + (row + 0.5) * ROW)
                y += self._height(box)
            y = top + title + (inner + up) / 2
            for box in band.backward:
                self._add_box(box, y - self._height(box) / 2)
                y -= self._height(box)
            top += title + inner + 5
        return top

    def _add_source(self, x: Tensor, y: float) -> None:
        place = self.places[x] = Place(f"in_{self.schedule.names[x]}", 0, y, self.gutter, 24)
        words = text(self.captions.name(x)) + (text(" ●", PURPLE, SMALL) if x in self.saved else "")
        self.canvas.node(place, dot.label(words), **dot.look(_role(x)))

    def _add_box(self, box: Box, y: float) -> None:
        phase, frame = box[0].site.phase, self.frames.get(box[0])
        left, width = self.spans[phase]
        y -= (frame.height - BOX_HEIGHT) / 2 if frame else 0
        place = Place(self.captions.id(box), left, y, width, BOX_HEIGHT)
        self.places |= dict.fromkeys(self.captions.outputs(box), place)
        dead = not any(map(self.ran, box))
        if frame:
            frame.draw(self.canvas, place, dead)
            self.outlines[place] = frame.outline(place)
        self.words[box[0]].draw(self.canvas, place, phase, dead)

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
            tail, head = self.outlines.get(tail, tail), self.outlines.get(head, head)
            self.canvas.straight(tail, head, **style)
        elif tail.left == head.left:
            self.canvas.arc(tail, head, on_left=phase != "update", **style)
        else:
            self.canvas.across(tail, head, **style)

    def _add_key(self, y: float) -> None:
        left = 0.0
        for role in dict.fromkeys(_role(x) for xs in self.sources.values() for x in xs):
            place = Place(f"key_{role}", left, y, 70, 19)
            self.canvas.node(place, dot.label(text(role, QUIET, SMALL)), **dot.look(role))
            left += 78
        marks = []
        if self.columns["backward"]:
            marks += [
                ("●", PURPLE, "saved for backward"),
                ("∂n", markup.BLUE, "differentiates step n"),
            ]
            if self.schedule.block.has(Recall):
                marks.append((RECALLED, markup.BLUE, "a checkpoint is computed again from here"))
        if any(map(self.schedule.loop_of, range(1, len(self.schedule) + 1))):
            marks.append(("A", markup.INK, "steps with the same letter run as one loop"))
        for mark, colour, meaning in marks:
            key = text(mark, colour, SMALL, bold=True) + text(f" {meaning}", QUIET, SMALL)
            width = text_width(mark + meaning, SMALL) + 20
            self.canvas.write(key, left + 8, y, width)
            left += width


def _role(source: Tensor) -> str:
    """What a body takes in, such as its carry, is an input to it."""
    return str(source.role) if source.role in dot.ROLES else "input"
