"""The box of one step, or of several folded together, in a schedule's drawing."""

from __future__ import annotations

from dataclasses import dataclass

from autograd_lab.compiler.passes.nesting import Recall
from autograd_lab.core.leaves import Literal
from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.schedule import Schedule
from autograd_lab.display import dot, markup
from autograd_lab.display.bodies import Ends, listed, results_of, settings
from autograd_lab.display.canvas import Canvas, Place
from autograd_lab.display.dot import FADED, QUIET, SMALL, shape_text, text, text_width
from autograd_lab.display.folding import summary
from autograd_lab.display.markup import INK, PAPER, PHASE_COLOURS, PURPLE
from autograd_lab.display.schedule_layout import Box

ROW, BOX_HEIGHT = 32, 21
MOST_OPERANDS = 4
LONGEST_CALL = 80
RECALLED = "↺"


@dataclass
class Words:
    """What a box says, from left to right."""

    number: str
    result: str
    rest: str
    shape: str = ""
    origin: str = ""  # for a backward step, the forward step that it differentiates
    saved: bool = False
    loop: str | None = None  # the native loop that it shares with others

    @property
    def width(self) -> float:
        middle = 1.08 * text_width(self.result) + text_width(self.rest)
        return self._number_width + middle + self._notes_width + 24

    @property
    def _number_width(self) -> float:
        return max(18, text_width(self.number, 11) + 6)

    @property
    def _notes_width(self) -> float:
        gap = 10 * bool(self.origin) + (text_width(self.loop, SMALL) + 10 if self.loop else 0)
        return text_width(f"{self.shape}{self.origin}{' ●' * self.saved}", SMALL) + gap

    def draw(self, canvas: Canvas, place: Place, phase: str, dead: bool) -> None:
        colour, ink, quiet = (FADED,) * 3 if dead else (PHASE_COLOURS[phase], INK, QUIET)
        middle = text(f" {self.result}", ink, bold=True) + text(self.rest, ink, length=LONGEST_CALL)
        shape = text(self.shape, quiet, SMALL) + (text(" ●", PURPLE, SMALL) if self.saved else "")
        slack = place.width - self._number_width - self._notes_width - 12
        cells = (
            f'<td width="{self._number_width:.0f}" bgcolor="{colour}">'
            f"{text(self.number, PAPER, 11, bold=True)}</td>"
            f'<td align="left" width="{slack:.0f}">{middle}</td><td align="right">{shape}</td>'
        )
        if self.origin:
            origin = text(f" {self.origin}", markup.BLUE, SMALL, bold=True)
            cells += f'<td align="right">{origin}</td>'
        if self.loop:
            letter, tint = text(self.loop, INK, SMALL, bold=True), loop_colour(self.loop)
            cells += f'<td width="14" bgcolor="{tint}">{letter}</td>'
        table = f'<table border="0" cellspacing="0" cellpadding="2" width="{place.width - 4:.0f}">'
        canvas.node(
            place,
            f"<{table}<tr>{cells}</tr></table>>",
            shape="box",
            style="filled,dashed" if dead else "filled",
            color=colour,
            fillcolor=PAPER if dead else dot.pale(colour, 0.1),
        )


def loop_colour(loop: str) -> str:
    """Neighbouring loops differ in colour."""
    return dot.pale((markup.ORANGE, markup.SKY, PURPLE, markup.GREEN)[ord(loop[0]) % 4], 0.6)


def spelled_out(x: Tensor) -> str | None:
    """A number that was written into the code says more than its name."""
    if isinstance(x, Literal) and x.name is None and x.size:
        first = x.value.flat[0].item()
        if not x.shape:
            return markup.number(first, 6)
        if first in (0, 1) and (x.value == first).all():
            return "ones" if first else "zeros"
    return None


class Captions:
    """Finds the words for a schedule's boxes. A body's numbers have a prefix, as in 4.1."""

    def __init__(
        self, schedule: Schedule, saved: set[Tensor], prefix: str = "", ends: Ends = None
    ) -> None:
        self.schedule, self.saved, self.prefix, self.ends = schedule, saved, prefix, ends
        steps = enumerate(schedule.block.steps, 1)
        self.numbers = {schedule.tensors[x]: n for n, step in steps for x in step.outputs}

    def name(self, x: Tensor) -> str:
        # Only a carry that its body never reads has no name.
        return spelled_out(x) or markup.shorten(self.schedule.names.get(x, "carry"), 28)

    def id(self, box: Box) -> str:
        return f"step{self.prefix}{self.numbers[box[0]]}".replace(".", "_")

    def outputs(self, box: Box) -> list[Tensor]:
        steps, tensors = self.schedule.block.steps, self.schedule.tensors
        return [tensors[x] for node in box for x in steps[self.numbers[node] - 1].outputs]

    def words(self, box: Box) -> Words:
        node, numbers = box[-1], [self.numbers[node] for node in box]
        mark = RECALLED if any(isinstance(each.op, Recall) for each in box) else ""
        if len(box) > 1:
            ops = summary((node.op.name for node in box if node.op and not node.op.is_view), 2)
            span = f"{self.prefix}{min(numbers)}–{max(numbers)}"
            rest = markup.shorten(f"  {ops}" if ops else "", 34)
            return Words(span, f"{len(box):,} steps", rest, origin=mark)
        assert node.op is not None
        results = results_of(self.schedule, numbers[0], self.ends)
        operands = listed([*map(self.name, node.inputs)], MOST_OPERANDS)
        call = f" = {node.op.name}({', '.join(filter(None, [operands, *settings(node.op)]))})"
        shape = shape_text(results[0].shape) if len(results) == 1 and results[0].shape else ""
        origin = self.numbers.get(self.schedule.origin_of(node))  # type: ignore[arg-type]
        return Words(
            f"{self.prefix}{numbers[0]}",
            listed([*map(self.name, results)], MOST_OPERANDS, 28),
            markup.shorten(call, LONGEST_CALL),
            markup.shorten(shape, 20),
            mark or (f"∂{self.prefix}{origin}" if origin else ""),
            not self.saved.isdisjoint(self.outputs(box)),
            self.schedule.loop_of(numbers[0]),
        )
