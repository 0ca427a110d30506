"""How a trace and a finding show themselves."""

from __future__ import annotations

import itertools

from autograd_lab.compiler.diagnosis import Finding
from autograd_lab.compiler.schedule import ChainTerm
from autograd_lab.compiler.trace import Trace
from autograd_lab.display import chain, latex, markup
from autograd_lab.display.arrays import brief_html
from autograd_lab.display.dot import shape_text
from autograd_lab.display.figures import drawing_of, suits_circuit
from autograd_lab.display.markup import PHASE_COLOURS, Html
from autograd_lab.display.schedule_pages import LARGE

MOST_ROWS = 40
MOST_ELEMENTS = 2_000_000  # looked at for one table. Further arrays show only their shapes.


def trace_html(trace: Trace) -> Html:
    taken = [
        markup.badge(f"{markup.shorten(name)} is {side}", markup.ORANGE)
        for name, side in itertools.islice(_flow_path(trace).items(), 8)
    ]
    heading = markup.heading("Trace", markup.count(len(trace.schedule), "step"), *taken)
    picture = drawing_of(trace).html()
    if len(trace.schedule) > LARGE:
        hint = markup.muted("For the numbers, see .values[name], .gradients[name] and al.Stepper.")
        return markup.stack(heading, picture, hint)
    finding = trace.first_nonfinite()
    is_circuit = suits_circuit(trace)
    return markup.stack(
        heading,
        finding_html(finding) if finding else "",
        picture if is_circuit else markup.fold("Schedule", picture),
        markup.beside(_values(trace), _chain_rules(trace)),
    )


def _flow_path(trace: Trace) -> dict[str, bool]:
    return trace.flow_path if len(trace.schedule) <= LARGE else {}


def _values(trace: Trace) -> Html:
    steps = {step.output: step for step in trace.schedule}
    rows, budget = [], MOST_ELEMENTS
    for value in itertools.islice(trace.forward.values(), MOST_ROWS):
        step, gradient = steps.get(value), trace.gradient(value)
        formula = chain.step_formula(trace, step) if step else chain.symbol(trace, value).latex
        cells = []
        for part in (value, gradient):
            if part and part.tensor.size > budget:
                cells.append(markup.muted(shape_text(part.shape)))
            else:
                budget -= part.tensor.size if part else 0
                cells.append(brief_html(trace.arrays[part]) if part else Html())
        where = markup.badge(step.number, PHASE_COLOURS[step.phase]) if step else value.role
        rows.append((markup.muted(where) if step is None else where, markup.math(formula), *cells))
    bar = markup.math(rf"{latex.adjoint('v')} = \partial\,\mathrm{{loss}}/\partial v")
    return markup.stack(
        markup.heading("Forward", "values and their adjoints"),
        markup.table(("step", "", "value", markup.join(["adjoint ", bar])), rows),
        markup.more(len(trace.forward) - MOST_ROWS, "value"),
    )


def _chain_rules(trace: Trace) -> Html | None:
    terms = [term for term in trace.schedule.terms if trace.arrays[term.term] is not None]
    if not terms:
        return None
    rows = [
        (markup.badge(f"∂{term.step.number}", PHASE_COLOURS["backward"]), rule_html(trace, term))
        for term in terms[:MOST_ROWS]
    ]
    return markup.stack(
        markup.heading("Backward", "the chain rule, from the last step to the first"),
        markup.table(("through", ""), rows),
        markup.more(len(terms) - MOST_ROWS, "term"),
    )


def rule_html(trace: Trace, term: ChainTerm) -> Html:
    rule = chain.chain_rule(trace, term)
    line = markup.math(rule.symbols + (f" = {rule.numbers}" if rule.numbers else ""))
    parts = [markup.join([markup.muted("where "), markup.math(part)]) for part in rule.definitions]
    if term.total is not term.term:
        total = markup.math(rule.running_sum) if rule.running_sum else ""
        parts.append(markup.join([markup.badge("paths meet, so add", markup.ORANGE), " ", total]))
    return markup.stack(line, *parts)


def finding_html(finding: Finding) -> Html:
    rows: list[tuple[Html, object]] = []
    if finding.operands:
        rows.append((markup.muted("from"), markup.code(", ".join(finding.operands))))
    if finding.line and finding.line.text:
        rows.append(
            (markup.muted(f"your line {finding.line.number}"), markup.code(finding.line.text))
        )
    rows.append((markup.muted("usual cure"), finding.cure))
    title = markup.tag("b", f"The first {finding.kind} is in {finding.where}.")
    lines = [markup.join(row, ": ") for row in rows]
    return markup.note(markup.stack(title, *lines), colour=markup.VERMILION)
