"""One run of a body, with its numbers: what came in, each step, and what went out."""

from __future__ import annotations

from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.records import NumberedStep
from autograd_lab.debug.trace import Trace
from autograd_lab.display import chain, latex, markup, typeset
from autograd_lab.display.arrays import brief_html
from autograd_lab.display.bodies import Body, Ends, caption, results_of
from autograd_lab.display.dot import shape_text
from autograd_lab.display.markup import PHASE_COLOURS, Html
from autograd_lab.ir.block import BlockOp

MOST_STEPS = 60
MOST_PORTS = 6  # of one kind
MOST_ELEMENTS = 200_000  # a larger array shows only its shape


def iterations_of(trace: Trace, step: NumberedStep) -> int:
    """How often the step ran a body."""
    if not isinstance(step.operation, BlockOp) or not trace.ran(step):
        return 0
    return int(getattr(step.operation, "length", 1))


def iteration_html(trace: Trace, number: int, iteration: int = 0) -> Html:
    """Iterations count from 0 in the order in which they ran, so a reverse loop's 0 is its end."""
    body = Body(trace.schedule, number)
    loop, row = body.loop, iteration
    if loop:
        row = loop.length - 1 - iteration if loop.reverse else iteration
        title = markup.heading(f"Iteration {iteration}", f"row t = {row}", caption(loop))
    else:
        title = markup.heading("Inside", caption(body.op))
    inner = trace.iteration(number, row)

    index = f"[{row}]" if loop else ""
    carries_in = [(_symbol(inner, x), x) for x, _ in body.carries_in]
    carries_out = [
        (rf"\text{{next}}\ {name} = {_symbol(inner, x)}", x)
        for (name, _), (x, _) in zip(carries_in, body.carries_out)
    ]
    inputs = [(f"{_symbol(inner, x)} = {_symbol(trace, y)}{index}", x) for x, y in body.inputs]
    outputs = [(f"{_symbol(trace, y)}{index} = {_symbol(inner, x)}", x) for x, y in body.outputs]
    entering = markup.stack(
        _ports(inner, "carry in", markup.ORANGE, carries_in),
        _ports(inner, "row in" if loop else "in", markup.GREY, inputs),
    )
    leaving = markup.stack(
        _ports(inner, "carry out", markup.ORANGE, carries_out),
        _ports(inner, "row out" if loop else "out", markup.GREY, outputs),
    )
    steps = _steps(inner, f"{number}.", body.ends)
    return markup.stack(title, markup.beside(entering, steps, leaving))


def body_html(trace: Trace) -> Html:
    """The trace of a body, seen without the step that holds it."""
    inputs = [
        (_symbol(trace, x), x) for x in trace.schedule.block.inputs if x in trace.schedule.names
    ]
    return markup.beside(_ports(trace, "in", markup.GREY, inputs), _steps(trace, "", None))


def _symbol(trace: Trace, x: Tensor) -> str:
    value = trace.schedule.values.get(x)  # a carry that the body never reads has none
    return chain.symbol(trace, value).latex if value else latex.symbol("carry")


def _array(trace: Trace, x: Tensor) -> Html:
    if x not in trace.schedule.values:
        return markup.muted("never read")
    if x.size > MOST_ELEMENTS:
        return markup.muted(shape_text(x.shape))
    return brief_html(trace.arrays[trace.schedule.values[x]])


def _ports(trace: Trace, title: str, colour: str, ports: list[tuple[str, Tensor]]) -> Html | None:
    if not ports:
        return None
    rows = []
    for name, x in ports[:MOST_PORTS]:
        value = trace.schedule.values.get(x)
        if value and not x.shape and (number := chain.numbers(trace, value)):
            rows.append(typeset.math(f"{name} = {number.latex}"))
        else:
            rows.append(markup.stack(typeset.math(name), _array(trace, x)))
    more = markup.more(len(ports) - MOST_PORTS, "value")
    return markup.note(markup.stack(markup.tag("b", title), *rows, more), colour=colour)


def _steps(trace: Trace, prefix: str, ends: Ends) -> Html:
    rows = []
    for step in trace.schedule[:MOST_STEPS]:
        results = results_of(trace.schedule, step.number, ends)
        is_scalar = len(results) == 1 and not results[0].shape
        formula = typeset.math(chain.step_formula(trace, step, with_numbers=is_scalar, ends=ends))
        holds = markup.muted(caption(step.operation)) if isinstance(step.operation, BlockOp) else ""
        badge = markup.badge(f"{prefix}{step.number}", PHASE_COLOURS[step.phase])
        values = markup.stack(*(_array(trace, x) for x in results[:MOST_PORTS]))
        rows.append((badge, markup.stack(formula, holds), values))
    table = markup.table(("step", "computes", "value"), rows) if rows else ""
    return markup.stack(table, markup.more(len(trace.schedule) - MOST_STEPS, "step"))
