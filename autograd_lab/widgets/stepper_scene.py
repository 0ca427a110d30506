"""The stepper's picture. It is laid out once, and a move only restyles it."""

from __future__ import annotations

import re
from collections.abc import Iterable

from autograd_lab.debug.records import NamedValue, NumberedStep
from autograd_lab.debug.trace import Trace
from autograd_lab.display import circuit, dot, figures, markup
from autograd_lab.display.circuit import gate_id, wire_id
from autograd_lab.display.markup import PHASE_COLOURS, Html

GLOW = "#FFF3A3"
MARGIN = 44  # kept in view around the lit step


def scene_of(trace: Trace, height: int | None) -> CircuitScene | ScheduleScene:
    return CircuitScene(trace) if figures.suits_circuit(trace) else ScheduleScene(trace, height)


def _rule(selectors: Iterable[str], style: str) -> str:
    joined = ",".join(dict.fromkeys(selectors))
    return f"{joined}{{{style}}}" if joined else ""


def _styled(svg: str, css: str) -> str:
    return svg.replace("</style>", f"{css}</style>", 1)


def _lit(node: str, edges: Iterable[str], colour: str) -> str:
    outline = _rule([f"#{node}>:first-child"], f"fill:{GLOW};stroke:{colour};stroke-width:3")
    return outline + _rule((f"{edge}>*" for edge in edges), f"stroke:{colour};stroke-width:2.5")


def _pencilled(svg: str, wire: str, number: str) -> str:
    """Put a number in grey italics where the wire's finished gradient will stand."""

    def instead(match: re.Match[str]) -> str:
        middle = float(match["x"]) + dot.text_width(match["final"], 13) / 2
        style = f'text-anchor="middle" font-style="italic" fill="{markup.GREY}"'
        return f'{match["before"]}<text x="{middle:.1f}"{match["rest"]} {style}>{number}'

    before = rf'(?P<before>id="{wire}">(?:(?!</g>).)*?)'
    gradient = rf'<text x="(?P<x>[^"]*)"(?P<rest>[^>]*) fill="{circuit.GRADIENT.lower()}">'
    return re.sub(rf"{before}{gradient}(?P<final>[^<]*)", instead, svg, count=1)


class CircuitScene:
    """The lecture picture. Values appear going forward, and gradients coming back."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.drawing = figures.circuit_drawing(circuit.gates_of_trace(trace))
        self.made_at = {step.output: step.number for step in trace.schedule}

    def css(self, step: NumberedStep | None) -> str:
        position, hidden = step.number if step else 0, []
        for value in self.trace.forward.values():
            gradient = self.trace.gradient(value)
            for part, colour in ((value, circuit.VALUE), (gradient, circuit.GRADIENT)):
                if part and self.made_at.get(part, 0) > position:
                    hidden.append(f'#{wire_id(value)} [fill="{colour.lower()}"]')
        css = _rule(hidden, "visibility:hidden")
        if step is None:
            return css
        gate = gate_id(self.trace.schedule[(step.origin or step.number) - 1].output)
        edges = (f'[id$="--{gate}"]', f'[id^="{gate}--"]')
        return css + _lit(gate, edges, PHASE_COLOURS[step.phase])

    def so_far(self, step: NumberedStep | None) -> dict[NamedValue, NamedValue]:
        """For each value at a fork whose gradient is still being summed, the sum up to now."""
        sums = {}
        for term in self.trace.schedule.terms:
            if step and self.made_at.get(term.total, 0) <= step.number:
                sums[term.step.inputs[term.position]] = term.total
        return {x: total for x, total in sums.items() if total is not self.trace.gradient(x)}

    def at(self, step: NumberedStep | None) -> Html:
        svg = _styled(self.drawing.svg, self.css(step))
        for value, total in self.so_far(step).items():
            if (array := self.trace.arrays[total]) is not None:
                svg = _pencilled(svg, wire_id(value), circuit.wire_text(array))
        return self.drawing.html(svg)


class ScheduleScene:
    """The schedule's drawing. One that is taller than `height` shows a page at a time."""

    def __init__(self, trace: Trace, height: int | None) -> None:
        self.figure = figures.trace_figure(trace)
        self.drawing, self.height = figures.schedule_drawing(self.figure), height
        self.begins_at: dict[str, int] = {}  # the first step in each box
        for number, node in enumerate(trace.schedule.nodes, 1):
            self.begins_at.setdefault(self.figure.places[node].id, number)

    def css(self, step: NumberedStep | None) -> str:
        later = [
            box for box, first in self.begins_at.items() if first > (step.number if step else 0)
        ]
        parts = (f'#{box},[id$="--{box}"],[id^="{box}_"]' for box in later)  # with a body's frame
        css = _rule(parts, "opacity:.35")
        if step is None:
            return css
        places = self.figure.places
        box = places[step.output.tensor].id
        read = (places[value.tensor].id for value in step.inputs if value.tensor in places)
        css += _rule((f"#{id}>:first-child" for id in read), "stroke-width:2.5")
        css += _rule([f"#{box}_frame>:first-child"], "stroke-width:3")
        return css + _lit(box, [f'[id$="--{box}"]'], PHASE_COLOURS[step.phase])

    def at(self, step: NumberedStep | None) -> Html:
        svg, whole = _styled(self.drawing.svg, self.css(step)), self.drawing.size[1]
        if self.height is None or whole <= self.height + 2 * MARGIN:
            return self.drawing.html(svg)
        place = self.figure.places[step.output.tensor] if step else None
        above, stride = max(place.y - MARGIN, 0) if place else 0, self.height - 2 * MARGIN
        # A frame hangs under its step's box, so its page starts there.
        top = above if place in self.figure.outlines else above // stride * stride
        top = min(top, whole - self.height)
        return self.drawing.html(svg, (top, self.height))
