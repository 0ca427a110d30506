"""A trace's steps and uses of the chain rule, in symbols and with the numbers put in.

Every formula is printed from the steps that ran, so it cannot disagree with them.
"""

from __future__ import annotations

from typing import NamedTuple

from autograd_lab.core.ordering import topological_order
from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.records import ChainTerm, NamedValue, NumberedStep
from autograd_lab.debug.trace import Trace
from autograd_lab.display import latex, markup
from autograd_lab.display.bodies import Ends, results_of
from autograd_lab.display.latex import Formula, adjoint

MOST_NUMBERS = 4  # in an array that is put into a formula
LONGEST = 600  # characters of LaTeX with numbers


class Rule(NamedTuple):
    """One use of the chain rule, as LaTeX."""

    symbols: str
    numbers: str | None  # None if the arrays are too large, or did not run
    running_sum: str | None  # at a fork: what was there, plus this term
    definitions: tuple[str, ...]
    remark: str  # plain text, where the derivative is only one operand's share


def symbol(trace: Trace, value: NamedValue, term: ChainTerm | None = None) -> Formula:
    """One array may be the gradient of several values. Within a `term`, it is that of its step."""
    if number := latex.literal(value.tensor):
        return number
    owner = term.step.output if term and term.upstream is value else value.gradient_of
    text = adjoint(_name(trace, owner)) if owner and value.label is None else _name(trace, value)
    return Formula(text, is_scalar=not value.shape)


def _name(trace: Trace, value: NamedValue) -> str:
    name = trace.name_of(value)
    return latex.symbol(value.name if name[:1].isdigit() else name)  # "2.weight" reads as a factor


def numbers(trace: Trace, value: NamedValue) -> Formula | None:
    array = trace.arrays[value]
    if array is None or not 0 < array.size <= MOST_NUMBERS or array.ndim > 2:
        return None
    return latex.numbers(array)


def step_formula(
    trace: Trace,
    step: NumberedStep,
    with_numbers: bool = False,
    term: ChainTerm | None = None,
    ends: Ends = None,
) -> str:
    """The step as an equation, which goes on to its numbers if they are wanted and few."""
    operands = [symbol(trace, value, term) for value in step.inputs]
    results = [trace.schedule.values[x] for x in results_of(trace.schedule, step.number, ends)]
    names = [symbol(trace, value).latex for value in results[: latex.MOST_OPERANDS]]
    left = ", ".join(names + [r"\ldots"] * (len(names) < len(results)))
    sides = [latex.equation(left, latex.call(step.operation, operands))]
    if with_numbers and len(results) == 1 and (result := numbers(trace, results[0])):
        given = [numbers(trace, value) for value in step.inputs]
        if all(given) and len(filled := latex.call(step.operation, given).latex) < LONGEST:
            is_comparison = latex.precedence(step.operation) == latex.COMPARISON
            sides.append(f"[{filled}]" if is_comparison else filled)
        sides.append(result.latex)
    return _chained(sides)


def own_steps(term: ChainTerm) -> list[Tensor]:
    """The nodes that compute a term and add it in. None do, if the gradient is only handed on."""
    nodes = topological_order([term.term.tensor], lambda node: _is_part(term, node))
    return nodes if term.total is term.term else [*nodes, term.total.tensor]


def _is_part(term: ChainTerm, node: Tensor) -> bool:
    """Whether a node was built by the gradient rule of the term's step."""
    origin, own = node.site.origin, term.term.tensor.site.origin
    is_backward = node.op is not None and node.site.phase == "backward"
    return is_backward and origin is own and node.serial > term.upstream.tensor.serial


def chain_rule(trace: Trace, term: ChainTerm) -> Rule:
    values, operand = trace.schedule.values, term.step.inputs[term.position]
    x, y = (_name(trace, value) for value in (operand, term.step.output))
    leaves: dict[Tensor, Formula | None] = {}

    def in_symbols(node: Tensor) -> Formula | None:
        if _is_part(term, node):
            return None
        leaves[node] = numbers(trace, values[node])
        return symbol(trace, values[node], term)

    root = [term.term.tensor]
    (rule,), parts = latex.expand(root, in_symbols, lambda node: symbol(trace, values[node]).latex)
    is_fork = term.total is not term.term
    left = adjoint(x) + (r" \mathrel{+=} " if is_fork else " = ")
    remark = ""
    if not operand.shape and not term.step.output.shape:
        derivative = rf"\frac{{\partial {y}}}{{\partial {x}}}"
        if _has_another_way_in(term):  # in x·x, a bare ∂y/∂x would mean 2x
            share = f"operand {term.position + 1}"
            derivative = rf"\left({derivative}\right)_{{\text{{{share}}}}}"
            name = markup.shorten(trace.name_of(operand))
            remark = f"Only the share of {share}: {name} enters through another operand too."
        left += rf"{adjoint(y)} \, {derivative} = "

    worked = running_sum = None
    if result := numbers(trace, term.term):
        sides = [result.latex]
        if all(leaves.values()) and not parts:
            (filled,), _ = latex.expand(root, leaves.get, None)
            sides = [filled.latex] * (len(filled.latex) < LONGEST) + sides
        worked = _chained(sides)
    addition = term.total.tensor
    if is_fork and addition.op and (total := numbers(trace, term.total)):
        addends = [numbers(trace, values[node]) for node in addition.inputs]
        if all(addends):
            running_sum = f"{adjoint(x)} = {latex.call(addition.op, addends).latex} = {total.latex}"
    return Rule(left + rule.latex, worked, running_sum, tuple(parts), remark)


def _has_another_way_in(term: ChainTerm) -> bool:
    """Whether the term's operand is also one of the step's other operands, or leads to one."""
    others = [value.tensor for value in term.step.inputs]
    operand = others.pop(term.position)
    since = topological_order(others, lambda node: node.serial >= operand.serial)
    return any(node is operand for node in since)


def _chained(sides: list[str]) -> str:
    return " = ".join(dict.fromkeys(sides))
