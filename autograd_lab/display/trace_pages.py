"""How a trace and a finding show themselves."""

from __future__ import annotations

import itertools

from autograd_lab.debug.diagnosis import Finding
from autograd_lab.debug.records import ChainTerm, NamedValue, NumberedStep
from autograd_lab.debug.trace import Trace
from autograd_lab.display import chain, latex, markup, typeset
from autograd_lab.display.arrays import brief_html
from autograd_lab.display.bodies import has_bodies, is_body, results_of
from autograd_lab.display.dot import shape_text
from autograd_lab.display.figures import suits_circuit
from autograd_lab.display.iteration_page import body_html, iteration_html, iterations_of
from autograd_lab.display.markup import PHASE_COLOURS, Html
from autograd_lab.display.schedule_pages import LARGE, picture_html

MOST_ROWS = 40
MOST_BODIES = 4
MOST_ELEMENTS = 2_000_000  # looked at for one table. Further arrays show only their shapes.


def trace_html(trace: Trace) -> Html:
    steps = markup.count(len(trace.schedule), "step")
    picture = picture_html(trace, len(trace.schedule))
    if is_body(trace.schedule):
        return markup.stack(markup.heading("Trace of a body", steps), picture, body_html(trace))
    if len(trace.schedule) > LARGE:
        hint = markup.muted("See also .values[name], .gradients[name] and .first_nonfinite().")
        return markup.stack(markup.heading("Trace", steps), picture, _values(trace, {}), hint)
    taken = [
        markup.badge(f"{markup.shorten(name)} is {side}", markup.ORANGE)
        for name, side in itertools.islice(trace.flow_path.items(), 8)
    ]
    finding = trace.first_nonfinite()
    values = _values(trace, {value: step for step in trace.schedule for value in step.outputs})
    is_open = taken or suits_circuit(trace) or has_bodies(trace.schedule)
    return markup.stack(
        markup.heading("Trace", steps, *taken),
        finding_html(finding) if finding else "",
        picture if is_open else markup.fold("Schedule", picture),
        markup.beside(values, _chain_rules(trace)),
        *_bodies(trace),
    )


def _bodies(trace: Trace) -> list[Html]:
    folds = []
    holders = [step for step in trace.schedule if iterations_of(trace, step)]
    for step in holders[:MOST_BODIES]:
        is_loop = iterations_of(trace, step) > 1
        hint = (
            markup.muted("al.Stepper(trace) goes through the other iterations.") if is_loop else ""
        )
        title = f"Inside step {step.number} ({step.op})"
        folds.append(markup.fold(title, iteration_html(trace, step.number), hint))
    return folds


def _values(trace: Trace, steps: dict[NamedValue, NumberedStep]) -> Html:
    def is_result(value: NamedValue) -> bool:
        step = steps.get(value)
        return step is None or value.tensor in {*results_of(trace.schedule, step.number)}

    rows, budget, values = [], MOST_ELEMENTS, [*filter(is_result, trace.forward.values())]
    for value in values[:MOST_ROWS]:
        step, gradient = steps.get(value), trace.gradient(value)
        formula = chain.step_formula(trace, step) if step else chain.symbol(trace, value).latex
        if step and len(results_of(trace.schedule, step.number)) > 1:
            formula = (
                rf"{chain.symbol(trace, value).latex} \text{{ from }} {latex.upright(step.op)}"
            )
        cells = []
        for part in (value, gradient):
            if part and part.tensor.size > budget:
                cells.append(markup.muted(shape_text(part.shape)))
            else:
                budget -= part.tensor.size if part else 0
                cells.append(brief_html(trace.arrays[part]) if part else Html())
        number = markup.badge(step.number, PHASE_COLOURS[step.phase]) if step else None
        rows.append((number or markup.muted(value.role or ""), typeset.math(formula), *cells))
    bar = typeset.math(rf"{latex.adjoint('v')} = \partial\,\mathrm{{loss}}/\partial v")
    return markup.stack(
        markup.heading("Forward", "values and their adjoints"),
        markup.table(("step", "", "value", markup.join(["adjoint ", bar])), rows),
        markup.more(len(values) - MOST_ROWS, "value"),
    )


def _chain_rules(trace: Trace) -> Html | None:
    terms = [term for term in trace.schedule.terms if trace.arrays[term.term] is not None]
    rules = [(term.step.number, rule_html(trace, term)) for term in terms[:MOST_ROWS]]
    for step in trace.schedule:  # the chain rule through a body is a step with a body too
        if step.origin and iterations_of(trace, step):
            where = markup.muted(f"worked out inside step {step.number}")
            formula = typeset.math(chain.step_formula(trace, step))
            place = sum(number > step.origin for number, _ in rules)
            rules.insert(place, (step.origin, markup.stack(formula, where)))
    if not rules:
        return None
    rows = [(markup.badge(f"∂{n}", PHASE_COLOURS["backward"]), rule) for n, rule in rules]
    return markup.stack(
        markup.heading("Backward", "the chain rule, from the last step to the first"),
        markup.table(("through", ""), rows[:MOST_ROWS]),
        markup.more(max(len(terms), len(rows)) - MOST_ROWS, "term"),
    )


def rule_html(trace: Trace, term: ChainTerm, with_sum: bool = True) -> Html:
    rule = chain.chain_rule(trace, term)
    line = typeset.math(rule.symbols + (f" = {rule.numbers}" if rule.numbers else ""))
    parts = [markup.join([markup.muted("where "), typeset.math(part)]) for part in rule.definitions]
    if rule.remark:
        parts.append(markup.muted(rule.remark))
    if with_sum and term.total is not term.term:
        total = typeset.math(rule.running_sum) if rule.running_sum else ""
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
