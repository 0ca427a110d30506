"""The lecture picture: gates and wires, with each value above its wire and its gradient below."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import graphviz
import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import Literal
from autograd_lab.debug.records import NamedValue
from autograd_lab.debug.trace import Trace
from autograd_lab.display import dot, markup
from autograd_lab.display.bodies import results_of
from autograd_lab.display.dot import FADED, QUIET, SMALL, label, text
from autograd_lab.display.graph_figure import used_outputs
from autograd_lab.graph.graph import Graph

MOST_GATES = 60
MOST_NUMBERS = 4  # written on one wire
MOST_ACROSS = 11  # a deeper circuit scrolls
VALUE, GRADIENT = markup.PHASE_COLOURS["forward"], markup.PHASE_COLOURS["backward"]
SIGNS = {
    "add": "+", "subtract": "−", "multiply": "×", "divide": "÷", "negative": "neg", "power": "pow",
    "square": "x²", "sqrt": "√", "sigmoid": "σ", "maximum": "max", "minimum": "min", "less": "<",
    "less_equal": "≤", "greater": ">", "greater_equal": "≥", "equal": "=", "not_equal": "≠",
}  # fmt: skip


class Wire(NamedTuple):
    id: str
    name: str
    value: Array | None  # None on a branch that was not taken
    gradient: Array | None


class Gate(NamedTuple):
    id: str
    role: str  # "op", "literal" or a leaf's role
    title: str
    inputs: tuple[str, ...]  # wire ids
    outputs: tuple[Wire, ...]
    number: int | None = None  # of its step


def gate_id(value: NamedValue) -> str:
    return f"g_{value.name}"


def wire_id(value: NamedValue) -> str:
    return f"w_{value.name}"


def gates_of_trace(trace: Trace) -> list[Gate]:
    schedule = trace.schedule
    # Tensors that an earlier `al.gradients` made are ordinary gates here.
    steps = [s for s in schedule if s.phase == "forward" or any(map(trace.gradient, s.outputs))]
    made = {value: step for step in steps for value in step.outputs}
    shown = {schedule.values[x] for step in steps for x in results_of(schedule, step.number)}
    shown |= {value for step in steps for value in step.inputs}
    shown |= {value for value in trace.forward.values() if value.tensor.op is None}

    def wire(value: NamedValue) -> Wire:
        name = trace.name_of(value) if value in made else ""
        return _wire(trace, wire_id(value), name, value, trace.gradient(value))

    gates = []
    for value in trace.arrays:
        step = made.get(value)
        if step is None and value in shown:
            role = "literal" if isinstance(value.tensor, Literal) else value.role or "constant"
            gates.append(Gate(gate_id(value), role, trace.name_of(value), (), (wire(value),)))
        elif step and value is step.output:
            side = getattr(step.operation, "side", None)
            title = step.op if side is None else f"if {str(side).lower()}"
            inputs = tuple(map(wire_id, step.inputs))
            wires = tuple(wire(output) for output in step.outputs if output in shown)
            gates.append(Gate(gate_id(value), "op", title, inputs, wires, step.number))
    return gates


def gates_of_graph(graph: Graph, trace: Trace) -> list[Gate]:
    gates = []
    for node in graph.tables.in_order(graph.nodes):
        wires = []
        for id in used_outputs(graph, node):
            side = "true" if graph.tensors[id].position else "false"
            name = graph.tensors[id].name or (f"if_{side}" if node.op == "switch" else "")
            value, gradient = trace.schedule.find(id)
            wires.append(_wire(trace, f"w{id}", name if node.operation else "", value, gradient))
        inputs = tuple(f"w{id}" for id in node.inputs if id is not None)
        role = "op" if node.operation else "literal" if isinstance(node.leaf, Literal) else node.op
        title = node.op if node.operation else node.name or node.op
        gates.append(Gate(f"g{node.id}", role, title, inputs, tuple(wires)))
    return gates


def _wire(
    trace: Trace, id: str, name: str, value: NamedValue | None, gradient: NamedValue | None
) -> Wire:
    array = trace.arrays[value] if value else None
    return Wire(id, name, array, trace.arrays[gradient] if gradient else None)


def depth(gates: Sequence[Gate]) -> int:
    """How many gates the longest path has."""
    depths: dict[str, int] = {}
    for gate in gates:
        here = 1 + max((depths[id] for id in gate.inputs), default=0)
        depths |= {wire.id: here for wire in gate.outputs}
    return max(depths.values(), default=0)


def circuit_dot(gates: Sequence[Gate]) -> graphviz.Digraph:
    key = text("value", VALUE, 11) + text(" above each wire", QUIET, 11)
    if any(wire.gradient is not None for gate in gates for wire in gate.outputs):
        key += text(", ", QUIET, 11) + text("gradient", GRADIENT, 11) + text(" below", QUIET, 11)
    figure = dot.new_graph(
        rankdir="LR", ranksep="0.2", nodesep="0.2", ordering="in", label=label(key), labeljust="l"
    )
    ends: dict[str, str] = {}  # where each wire can be tapped
    dead_wires = {wire.id for gate in gates for wire in gate.outputs if wire.value is None}
    for gate in gates:
        dead = all(wire.value is None for wire in gate.outputs)
        _add_gate(figure, gate, dead)
        for id in gate.inputs:
            line = {"color": FADED, "style": "dashed"} if dead or id in dead_wires else {}
            figure.edge(ends[id], gate.id, id=f"{id}--{gate.id}", **line)
        for wire in gate.outputs:
            if gate.role == "literal":
                ends[wire.id] = gate.id
                continue
            ends[wire.id] = f"{wire.id}:line:e"
            colour = FADED if wire.value is None else dot.LINE
            figure.node(wire.id, _wire_label(wire, colour), id=wire.id, shape="plain")
            ids = {"id": f"{gate.id}--{wire.id}", "weight": "20", "color": colour}
            figure.edge(gate.id, f"{wire.id}:line:w", arrowhead="none", **ids)
    return figure


def _add_gate(figure: graphviz.Digraph, gate: Gate, dead: bool) -> None:
    ink = FADED if dead else markup.INK
    if gate.role == "literal":
        words = text(wire_text(gate.outputs[0].value), QUIET, 13)
        figure.node(gate.id, label(words), id=gate.id, shape="plaintext", margin="0.03")
    elif gate.role == "op":
        sign = SIGNS.get(gate.title, gate.title)
        words = text(sign, ink, 17 if len(sign) == 1 else 12, length=24)
        look = dot.look("op", dead) | {"margin": "0.06,0.02"}
        if len(sign) <= 4:
            look |= {"shape": "circle", "fixedsize": "shape", "width": "0.5"}
        number = text(str(gate.number), QUIET, 9) if gate.number else ""
        figure.node(gate.id, label(number, words), id=gate.id, height="0.5", **look)
    else:
        words = text(gate.title, ink, 13, bold=True, length=24)
        look = dot.look(gate.role if gate.role in dot.ROLES else "constant", dead)
        figure.node(gate.id, label(words), id=gate.id, width="0.45", height="0.4", **look)


def _wire_label(wire: Wire, colour: str) -> str:
    """The halves above and below the line are equally high, so that the wire runs straight."""
    above = text("not run", FADED) if wire.value is None else text(wire_text(wire.value), VALUE, 13)
    if wire.name:
        above = (
            text(
                f"{markup.shorten(wire.name, 20)}{'' if wire.value is None else ' ='} ",
                QUIET,
                SMALL,
            )
            + above
        )
    below = text(wire_text(wire.gradient), GRADIENT, 13)
    return (
        '<<table border="0" cellspacing="0" cellpadding="0">'
        f'<tr><td height="19" width="36">{above}</td></tr>'
        f'<tr><td port="line" height="1" bgcolor="{colour}"></td></tr>'
        f'<tr><td height="19">{below}</td></tr></table>>'
    )


def wire_text(array: Array | None) -> str:
    if array is None:
        return ""
    if array.size > MOST_NUMBERS or array.ndim > 2:
        return f"({dot.shape_text(array.shape)})"
    rows = (", ".join(markup.number(x, 3) for x in row) for row in np.atleast_2d(array).tolist())
    written = "; ".join(rows).replace("-", "−")
    return f"[{written}]" if array.ndim else written
