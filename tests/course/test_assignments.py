"""The checks that a student sees say what the mark will be, and why."""

import ast
import re

import pytest

from tests.course.solutions import NAMES, SECOND, answers, marked_cells

HIDDEN = "### BEGIN HIDDEN TESTS"
A1, A2, A3, A4, A5, A6 = NAMES[:6]


def failures(name, written, last=None):
    """Run an assignment up to the check `last`. Gives the visible and the hidden parts' errors."""
    names, visible, hidden = {"__name__": "__main__"}, {}, {}
    for source, kind in marked_cells(name):
        cell = kind["grade_id"]
        if not kind["grade"]:
            exec(written.get(cell, source), names)
            continue
        for part, errors in zip(source.split(HIDDEN), (visible, hidden), strict=True):
            try:
                exec(part, names)
            except Exception as error:
                errors[cell] = f"{type(error).__name__}: {error}"
                break
        if cell == last:
            break
    return visible, hidden


def called(tree):
    return {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}


@pytest.mark.parametrize("name", NAMES)
def test_hidden_tests_only_call_the_visible_checks_again(name):
    for source, kind in marked_cells(name):
        if kind["grade"]:
            visible, hidden = map(ast.parse, source.split(HIDDEN))
            assert hidden.body and called(hidden) <= called(visible), kind["grade_id"]
            assert all(isinstance(line, ast.Expr) for line in hidden.body), kind["grade_id"]


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("name", SECOND)
def test_right_answers_pass_in_either_style(name):
    assert SECOND[name].keys() == answers(name).keys()
    assert failures(name, answers(name)) == ({}, {})
    assert failures(name, SECOND[name]) == ({}, {})


# fmt: off
SLIPS = [  # the assignment, the check, right code, what a student wrote, words of the message
    (A1, "products", "n * a.data ** (n - 1)", "n * a.data**2", "is wrong"),
    (A1, "products", "n * a.data ** (n - 1)", "n * a.data**n / a.data", "division by zero"),
    (A1, "products", "(a, b.data), (b", "(a.data, b.data), (b", "not its data"),
    (A1, "products", "(a, b.data), (b", "(a, b), (b", "a plain number"),
    (A1, "functions", "[(a, float(a.data > 0))]", "[(a, 1)] * (a.data > 0)", "missing from its"),
    (A1, "backward", "output.grad = 1.0", "pass", "own grad should be 1"),
    (A1, "backward", "reversed(order)", "order", "in reverse"),
    (A1, "hard-graphs", "value.grad = 0.0", "pass", "second call"),
    (A1, "descend", "weight.data -=", "weight.data +=", r"After step 1, weights\[0\]"),
    (A2, "unbroadcast", "tuple(range(grad.ndim - len(shape)))", "(0,) * (grad.ndim > len(shape))", "broadcast|shape"),  # noqa: E501
    (A2, "multiply", "unbroadcast(grad * b, a.shape)", "grad * b", "broadcast"),
    (A2, "mean", "np.expand_dims(grad, axis)", "np.expand_dims(grad, min(axis, 1))", "fails|broadcast"),  # noqa: E501
    (A2, "softmax", "sum(axis=-1,", "sum(axis=min(1, x.ndim - 1),", "is wrong"),
    (A3, "loss", "np.eye(p.shape[1])", "np.eye(labels.max() + 1)", "broadcast"),
    (A3, "loss", "/ len(p)", "/ 5", "constant factor"),
    (A3, "mean", "return d_mean, ", "return ", r"2 values, \(d_mean, d_h\)"),
    (A4, "momentum", "self.beta * v", "0.9 * v", "After step 2"),
    (A4, "momentum", "w - self.lr * v", "w.__isub__(self.lr * v)", "changed the weights"),
    (A4, "adam", "(np.sqrt(v_hat) + self.eps)", "np.sqrt(v_hat + self.eps)", "outside the square"),
    (A4, "adam", " / (1 - self.beta2**self.t)", "", "both averages corrected"),
    (A4, "adam", "(1 - self.beta2**self.t)", "(1 - 0.999**self.t)", "After step 1"),
    (A4, "batches", "rng.permutation", "np.random.permutation", "the rng that you are given"),
    (A4, "batches", "range(0, n, batch_size)", "range(0, n + 1, batch_size)", "sizes"),
    (A5, "schedule", "if not waiting[step.output]]", "if step.inputs and not waiting[step.output]]", "cycle"),  # noqa: E501
    (A5, "cycles", "len(order) < len(steps)", "steps and not order", "is a cycle"),
    (A5, "dead-steps", "update(step.inputs)", "update(step.inputs[:2])", "You dropped"),
    (A5, "dead-steps", "if step.output in needed", "if True", "is dead"),
    (A5, "dead-steps", "alive[::-1]", "alive", "in the order"),
    (A5, "dead-steps", "set(wanted), []", "{{s.output: s for s in steps}[n].output for n in wanted}, []", "KeyError: 'x'"),  # noqa: E501
    (A5, "lifetimes", "len(steps) if name", "len(steps) - 1 if name", "it is wanted"),
    (A5, "lifetimes", "else position", "else min(position + 1, len(steps) - 1)", "sooner"),
    (A5, "lifetimes", "else position", "else last.get(name, position)", "reads it after"),
    (A6, "early-exit", ">= threshold", "> threshold", "should run"),
    (A6, "mask", "round(sparsity", "int(sparsity", "should be dropped"),
    (A6, "sparse-forward", "(len(x), outputs)", "(len(x), max(rows) + 1)", "shape"),
    (A6, "sparse-backward", "np.zeros(x.shape)", "np.zeros((len(x), max(columns) + 1))", "shape"),
]
# fmt: on


@pytest.mark.parametrize(("name", "check", "right", "written", "words"), SLIPS)
def test_a_slip_shows_in_the_visible_check(name, check, right, written, words):
    visible, _ = failures(name, answers(name, (right, written)), last=f"test-{check}")
    assert re.search(words, visible[f"test-{check}"]), visible


def returns():
    """Each answer cell's `return` statements, with the first check that follows the cell."""
    for name in NAMES:
        cells = marked_cells(name)
        for position, (source, kind) in enumerate(cells):
            # The inner function of `shrink` is the solution's own, and no task.
            for found in re.finditer(r"return (?!nn.Sparse)", source if kind["solution"] else ""):
                check = next(later["grade_id"] for _, later in cells[position:] if later["grade"])
                without = source[: found.start()] + source[found.end() :]
                yield pytest.param(name, {kind["grade_id"]: without}, check, id=f"{name}-{check}")


@pytest.mark.parametrize(("name", "forgetful", "check"), list(returns()))
def test_a_missing_return_is_named(name, forgetful, check):
    visible, _ = failures(name, answers(name) | forgetful, last=check)
    assert "Is a `return` missing?" in visible[check]


def test_an_answer_that_knows_only_the_visible_numbers_fails_the_hidden_ones():
    table = "{0.02: 50, 0.5: 2, 1: 1, 3: 1 / 3}.get(a.data, 0)"
    visible, hidden = failures(A1, answers(A1, ("1 / a.data", table)), last="test-functions")
    assert not visible and "is wrong" in hidden["test-functions"]
