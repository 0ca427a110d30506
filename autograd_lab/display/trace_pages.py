"""How a trace and a finding show themselves."""

from __future__ import annotations

import itertools

from autograd_lab.debug.diagnosis import Finding
from autograd_lab.debug.records import ChainTerm, NamedValue, NumberedStep
from autograd_lab.debug.trace import Trace
from autograd_lab.display import chain, latex, markup, typeset
from autograd_lab.display.arrays import brief_html
from autograd_lab.display.dot import shape_text
from autograd_lab.display.figures import suits_circuit
from autograd_lab.display.markup import PHASE_COLOURS, Html
from autograd_lab.display.schedule_pages import LARGE, picture_html

MOST_ROWS = 40
MOST_ELEMENTS = 2_000_000  # looked at for one table. Further arrays show only their shapes.


def trace_html(trace: Trace) -> Html:
    steps = markup.count(len(trace.schedule), "step")
    picture = picture_html(trace, len(trace.schedule))
    if len(trace.schedule) > LARGE:
        hint = markup.muted("See also .values[name], .gradients[name] and .first_nonfinite().")
        return markup.stack(markup.heading("Trace", steps), picture, _values(trace, {}), hint)
    taken = [
        markup.badge(f"{markup.shorten(name)} is {side}", markup.ORANGE)
        for name, side in itertools.islice(trace.flow_path.items(), 8)
    ]
    finding = trace.first_nonfinite()
    values = _values(trace, {step.output: step for step in trace.schedule})
    return markup.stack(
        markup.heading("Trace", steps, *taken),
        finding_html(finding) if finding else "",
        picture if taken or suits_circuit(trace) else markup.fold("Schedule", picture),
        markup.beside(values, _chain_rules(trace)),
    )


def _values(trace: Trace, steps: dict[NamedValue, NumberedStep]) -> Html:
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
        number = markup.badge(step.number, PHASE_COLOURS[step.phase]) if step else None
        rows.append((number or markup.muted(value.role or ""), typeset.math(formula), *cells))
    bar = typeset.math(rf"{latex.adjoint('v')} = \partial\,\mathrm{{loss}}/\partial v")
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
