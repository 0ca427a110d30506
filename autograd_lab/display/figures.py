"""Chooses the drawing that suits a thing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from autograd_lab.debug.schedule import Schedule
from autograd_lab.debug.trace import Trace
from autograd_lab.display import circuit, markup
from autograd_lab.display.bodies import has_bodies, is_body
from autograd_lab.display.drawing import Drawing
from autograd_lab.display.graph_figure import graph_dot
from autograd_lab.display.schedule_figure import ScheduleFigure
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.tables import LOSS
from autograd_lab.graph.view import View
from autograd_lab.ir.block import BlockOp
from autograd_lab.runtime.program import Program


def drawing_of(thing: Any, fold: bool | None = None, values: bool | None = None) -> Drawing:
    """`fold` joins the nodes of each module into one, and `values` writes numbers on the wires.

    Left at None, a large thing folds, and a small one with few numbers shows them.
    """
    if isinstance(thing, Program):
        thing = thing.schedule()
    if isinstance(thing, Trace):
        if suits_circuit(thing) and not fold if values is None else values:
            return circuit_drawing(circuit.gates_of_trace(thing))
        return schedule_drawing(trace_figure(thing, fold))
    can_run = isinstance(thing, Graph) and not thing.tables.placeholders
    if can_run and (_is_small(thing) and not fold if values is None else values):
        try:
            return circuit_drawing(_evaluated(thing))
        except (GraphError, ShapeError):  # it cannot run as it stands, yet it can be drawn
            if values:
                raise
    if values:
        raise GraphError("only a trace, or a graph with no feeds, has values to draw")
    if isinstance(thing, Schedule):
        return schedule_drawing(ScheduleFigure(thing, fold))
    if isinstance(thing, (Graph, View)):
        return Drawing(
            graph_dot(thing, fold), f"a graph of {markup.count(len(thing.nodes), 'node')}"
        )
    raise TypeError(
        f"graphs, views, programs, schedules and traces are drawn, not {type(thing).__name__}"
    )


def suits_circuit(trace: Trace) -> bool:
    """Whether the trace is small, with numbers that fit on a wire. A gate cannot show a body."""
    schedule = trace.schedule
    if schedule.optimized or schedule.block.updates or has_bodies(schedule) or is_body(schedule):
        return False
    if len(schedule) > 10 * circuit.MOST_GATES or len(trace.forward) > circuit.MOST_GATES:
        return False
    return all(value.tensor.size <= circuit.MOST_NUMBERS for value in trace.forward.values())


def trace_figure(trace: Trace, fold: bool | None = None) -> ScheduleFigure:
    dead = {value.tensor for value, array in trace.arrays.items() if array is None}
    return ScheduleFigure(trace.schedule, fold, ran=lambda node: node not in dead)


def schedule_drawing(figure: ScheduleFigure) -> Drawing:
    return Drawing(figure.dot, f"a schedule of {markup.count(len(figure.schedule), 'step')}")


def circuit_drawing(gates: Sequence[circuit.Gate]) -> Drawing:
    description = f"a circuit of {markup.count(len(gates), 'node')}"
    scrolls = circuit.depth(gates) > circuit.MOST_ACROSS
    return Drawing(circuit.circuit_dot(gates), description, 1 if scrolls else 1.2, scrolls)


def _is_small(graph: Graph) -> bool:
    if not 0 < len(graph.nodes) <= circuit.MOST_GATES:
        return False
    if any(isinstance(node.operation, BlockOp) for node in graph.nodes.values()):
        return False
    shapes = [record.shape for record in graph.tensors.values()]
    return all(shape is not None and math.prod(shape) <= circuit.MOST_NUMBERS for shape in shapes)


def _evaluated(graph: Graph) -> list[circuit.Gate]:
    """The gates, with the gradients of the loss, or else of a lone scalar output."""
    graph = graph.copy()
    if len(graph.tables.leading_to(graph.tables.ends.values())) < len(graph.nodes):
        raise GraphError("some nodes lead to no output and no loss, so they have no values")
    if graph.loss is None and len(graph.outputs) == 1:
        (output,) = (graph.tensors[id] for id in graph.outputs.values())
        if output.shape == () and output.dtype is not None and output.dtype.kind == "f":
            graph.tables.ends[LOSS] = output.id
    return circuit.gates_of_graph(graph, graph.compile(optimize=False).trace())
