import re

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.core.registry import OPS
from autograd_lab.display import chain, latex
from autograd_lab.display.formula import NO_SAMPLE, op_formulas
from tests.display.things import AWKWARD, X, Y, classifier, page, plain, textbook


def is_balanced(formula):
    bare = re.sub(r"\\[\\{}#]", "", formula)
    brackets = bare.count(r"\left") == bare.count(r"\right")
    return brackets and bare.count("{") == bare.count("}") and "#" not in bare


def test_every_public_op_has_whole_formulas():
    for name in set(al.ops.__all__) & set(OPS):
        formulas = op_formulas(name)
        assert formulas.remark != NO_SAMPLE and (formulas.backward or formulas.remark), name
        assert all(map(is_balanced, [formulas.forward, *formulas.backward, *formulas.definitions]))


@pytest.mark.parametrize(
    ("op", "backward"),
    [
        (al.matmul, [r"~a = ~y \, {b}^\top", r"~b = {a}^\top \, ~y"]),
        (al.subtract, ["~a = ~y", "~b = -~y"]),
        (al.log1p, [r"~x = \frac{~y}{1 + x}"]),
        (
            al.softmax.op(axis=0),
            [r"~x = y \odot (~y - \operatorname{sum}_{\mathrm{axis}\,{0}}(~y \odot y))"],
        ),
        (al.argmax, []),
    ],
)
def test_backward_formulas(op, backward):
    assert [plain(line) for line in op_formulas(op).backward] == backward


def test_the_formula_is_that_of_the_rule_even_when_the_rule_is_wrong():
    class Cube(al.Op):
        latex, precedence = "{#1}^3", 1

        def kernel(self, x, out):
            out[...] = x**3

        def backward(self, grad, output, x):
            return 2 * x * grad

    assert plain(op_formulas(Cube()).backward[0]) == r"~x = 2 \cdot x \odot ~y"


def test_showing_a_custom_op_does_not_run_it():
    def refuse(a, b):
        raise AssertionError("it ran")

    assert r"\mathrm{refuse}(a, b)" in page(al.custom_op(refuse, refuse)).text


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda a, b: a - (a - b), "a - (a - b)"),
        (lambda a, b: (a - b) - a, "a - b - a"),
        (lambda a, b: (a + b) @ (a * b), r"(a + b) \, (a \odot b)"),
        (lambda a, b: a + -b, "a + (-b)"),
        (lambda a, b: -(a + b), "-(a + b)"),
        (lambda a, b: al.square(-a), "{(-a)}^2"),
        (lambda a, b: al.square(a / b), r"{(\frac{a}{b})}^2"),
        (lambda a, b: al.exp(a + b), r"\exp(a + b)"),
        (lambda a, b: (a @ b).T, r"{(a \, b)}^\top"),
        (lambda a, b: a.T.T, "a"),
        (lambda a, b: (a < b) & (b < a), r"(a < b) \land (b < a)"),
    ],
)
def test_brackets_stand_where_they_are_needed(build, expected):
    result = build(al.input("a", (2, 2)), al.input("b", (2, 2)))
    (formula,), _ = latex.expand([result], lambda x: x.name and latex.Formula(x.name), None)
    assert plain(formula.latex) == expected


def test_settings_that_change_the_meaning_change_the_formula():
    assert "permute" in op_formulas(al.transpose.op(axes=(0, 2, 1))).forward
    assert r"\operatorname{csr}(\mathrm{values})^\top" in op_formulas("csr_matmul").backward[1]


def test_a_name_cannot_act_in_latex():
    written = latex.symbol(AWKWARD)
    assert is_balanced(written)
    assert op_formulas(al.custom_op(np.exp, np.exp, "try#1")).forward == r"y = \mathrm{try\#1}(x)"
    assert not re.search(r"(?<!\\)[$%&^_\n]|\\N|\\\(", written)


def test_the_chain_rule_is_worked_in_symbols_and_numbers_with_running_sums():
    trace = al.trace(textbook())
    rules = [chain.chain_rule(trace, term) for term in trace.schedule.terms]
    first, last = (rule for rule in rules if plain(rule.symbols).startswith("~a"))
    partial = r"\frac{\partial t_{2}}{\partial a}"
    assert plain(first.symbols) == rf"~a = ~t_{{2}} \, {partial} = ~t_{{2}} \cdot b"
    assert (first.numbers, first.running_sum) == (r"1 \cdot 5 = 5", None)
    assert (last.numbers, plain(last.running_sum)) == (r"\frac{1}{2} = 0.5", "~a = 5 + 0.5 = 5.5")
    assert last.running_sum in page(trace).text


def test_large_arrays_stay_symbols():
    trace = classifier()[2].trace(X, Y)
    rules = [chain.chain_rule(trace, term) for term in trace.schedule.terms]
    assert r"~t_{1} = {x}^\top \, ~t_{2}" in [plain(rule.symbols) for rule in rules]
    assert not any("array" in (rule.numbers or "") for rule in rules[:3])


def test_the_trace_of_every_op_shows_and_profiles():
    for name in sorted(set(al.ops.__all__) & set(OPS) - {"switch", "merge"}):
        sample = OPS[name].samples[0]
        operands = [None if array is None else al.tensor(array) for array in sample.arrays()]
        trace = al.trace(OPS[name](**sample.attributes)(*operands))
        formulas = [chain.step_formula(trace, step, with_numbers=True) for step in trace.schedule]
        formulas += [chain.chain_rule(trace, term).symbols for term in trace.schedule.terms]
        assert all(map(is_balanced, formulas)), name
        assert len(trace.profile(repeats=1).seconds) == len(trace.schedule), name


def test_a_second_derivative_has_a_trace_too():
    x = al.tensor(2.0, name="x")
    trace = al.trace(al.gradients(x * x * x, x).named("slope"))
    assert np.isclose(trace.gradients[x], 12)
    assert "= 12" in page(trace).text
