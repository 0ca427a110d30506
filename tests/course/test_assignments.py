"""The checks that a student sees say what the mark will be, and why."""

import ast
import re

import pytest

from tests.course.solutions import NAMES, SECOND, answers, marked_cells

HIDDEN = "### BEGIN HIDDEN TESTS"
A1, A2, A3, A4, A5, A6, A7, A8, A9 = NAMES[:9]


def failures(name, written, last=None):
    """Run every check, or only the check `last`. Gives the visible and the hidden parts' errors."""
    names, visible, hidden = {"__name__": "__main__"}, {}, {}
    for source, kind in marked_cells(name):
        cell = kind["grade_id"]
        if not kind["grade"]:
            exec(written.get(cell, source), names)
            continue
        if last not in (None, cell):  # a later check may call the functions that this one defines
            functions = [node for node in ast.parse(source).body if type(node) is ast.FunctionDef]
            exec(compile(ast.Module(functions, []), cell, "exec"), names)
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
    (A7, "rnn", "d_h * (1 - s.h**2)", "d_h", "d_x"),
    (A7, "rnn", "return d_z @ s.w_x, d_z @ s.w_h,", "return d_z @ s.w_x, d_z @ s.w_h.T,", "d_h_prev"),  # noqa: E501
    (A7, "rnn", "d_z.sum(axis=0)", "d_z.mean(axis=0)", "constant factor"),
    (A7, "memory", "d_c_later + d_h", "d_h", "d_c fails"),
    (A7, "memory", "(1 - squashed**2)", "(1 - s.h**2)", "With d_c_later = 0, d_c"),
    (A7, "memory", "d_c * s.c_prev", "d_c * s.c", "d_f"),
    (A7, "memory", "np.tanh(s.c)", "np.tanh(s.c, out=s.c)", "changed a step's `c`"),
    (A7, "step", "1 - s.g**2", "s.g * (1 - s.g)", "block of d_z for g"),
    (A7, "step", "[d_i, d_f, d_g, d_o]", "[d_i, d_f, d_o, d_g]", "block of d_z for g"),
    (A7, "time", "total + term for", "term for", "T = 3.*d_w_x"),
    (A7, "time", "d_h + d_output,", "d_h + d_output * (s is steps[-1]),", "reads outputs, d_xs"),
    (A7, "time", "d_h + d_output,", "d_h.__iadd__(d_output),", "argument number 2 in place"),
    (A7, "time", "d_xs[::-1]", "d_xs", "T = 3.*d_xs"),
    (A7, "padding", "np.where(real, d_h_prev, d_h)", "d_h_prev", "d_h must go around"),
    (A7, "padding", "np.where(real, d_c_prev, d_c)", "d_c_prev", "d_c must go around"),
    (A7, "padding", "d_h_prev, d_h)", "d_h_prev, d_h + d_outputs[t])", "reads outputs"),
    (A7, "padding", "t < lengths", "t <= lengths", r"lengths \[3, 1\]"),
    (A8, "heads", "(len(x), heads, -1).swapaxes(0, 1)", "(heads, len(x), -1)", "split_heads"),
    (A8, "heads", "x.swapaxes(0, 1).reshape", "x.reshape", "merged"),
    (A8, "mask", "np.arange(keys - queries, keys)", "np.arange(queries)", "at position 3"),
    (A8, "mask", "<= positions", "< positions", "from 0 to 0"),
    (A8, "attend", "np.sqrt(q.shape[2])", "np.sqrt(len(q) * q.shape[2])", "the scale"),
    (A8, "attend", "scores, -np.inf)", "scores, 0)", "the mask"),
    (A8, "attend", "scores.max(axis=2, keepdims=True)", "scores.max()", "its own largest"),
    (A8, "cache", "+= k.shape[1]", "+= 1", "Count tokens"),
    (A8, "cache", "self.keys.append(k)", "self.keys.insert(0, k)", "4 tokens in this cache, keys"),
    (A8, "cache", "0, [], []", '0, *globals().setdefault("kept", ([], []))', "should have shape"),
    (A8, "size", "tokens * width", "tokens * width * heads", "6 arrays"),
    (A8, "layer", "attend(q, keys, values)", "attend(q, k, v)", "3 tokens in the cache"),
    (A8, "positions", "start = caches[0].length", "start = 0", "positions 5 to 6"),
    (A8, "positions", "block(x, layer, cache)", "block(x, layer, caches[0])", "its own cache"),
    (A8, "generate", "if len(text) > gpt.context", "if True", "only once"),
    (A8, "generate", "caches)[-1]", "caches)[0]", "but you give"),
    (A8, "generate", "list(prompt)", "prompt", "Leave the prompt"),
    (A8, "window", "text[-gpt.context :]", "text[: gpt.context]", "but you give"),
    (A9, "cost", "step.inputs[0].shape[-1]", "step.inputs[1].shape[0]", "The products in this block"),  # noqa: E501
    (A9, "cost", "2 * step.output.size * step.inputs[0].shape[-1]", "step.op.flops(step.output, *step.inputs)", "called flops"),  # noqa: E501
    (A9, "fixed", "step.op.pure and ", "", "random draw"),
    (A9, "fixed", "x in fixed or ", "", "left it out"),
    (A9, "fixed", "all(known)", "any(known)", "depends on data"),
    (A9, "cancel", ' and step.output.dtype.kind == "i"', "", "from nan"),
    (A9, "cancel", "a.broadcast_to(step.output.shape)", "a", "a was broadcast.*shape"),
    (A9, "cancel", "a.broadcast_to(step.output.shape)", "a.broadcast_to(step.output.shape) if a is addition.inputs[0] else a", "broadcast, on the right"),  # noqa: E501
    (A9, "cancel", "b is taken", "b is taken or before.made_by(b) and before.made_by(taken)", "two random draws"),  # noqa: E501
    (A9, "reorder", " and before.uses(x) == 1", "", "is shared.*raises the FLOPs"),
    (A9, "reorder", "right_first < left_first", "True", "never ends|raises the FLOPs"),
    (A9, "reorder", "n * m * (k + p), k * p * (m + n)", "n * k * m, k * m * p", "FLOPs"),
    (A9, "reorder", " and all(x.ndim == 2 for x in chain)", "", "is a vector"),
    (A9, "scale", " or s.ndim > 1", "", "each row.*changes a result"),
    (A9, "scale", " or y.shape != step.output.shape", "", "one column.*raises the FLOPs"),
    (A9, "scale", " or before.uses(y) > 1", "", "is shared.*raises the FLOPs"),
    (A9, "scale", " or w.ndim != 2", "", "is a vector.*changes a result"),
    (A9, "scale", "x, w = product.inputs", "x, w = sorted(product.inputs, key=lambda v: isinstance(v, Literal))", "w stands on the left.*changes a result"),  # noqa: E501
    (A9, "scale", "w.value * s", "w.value * s.astype(float)", "float64 of shape"),
    (A9, "scale", "np.isfinite(scaled)", "np.isfinite(s)", "overflows float16"),
    (A9, "scale", " if np.isfinite(scaled).all() else None", "", "infinite.*to nan"),
    (A9, "shifts", "elif shifted is step.inputs[0]", "else", "y is what is subtracted"),
    (A9, "shifts", " and np.isfinite(b + c).all()", "", "to inf"),
    (A9, "norm", "y * s + b * s", "y * s + b", "changes a result"),
    (A9, "norm", " or before.uses(total) != 1", "", "is shared"),
    (A9, "norm", " or total.shape != step.output.shape", "", "broadcasts the sum"),
    (A9, "norm", " or not np.isfinite(b * s).all()", "", "to nan"),
    (A9, "norm", "np.isfinite(b * s)", "np.isfinite(s)", "overflows float16"),
]
# fmt: on


@pytest.mark.parametrize(("name", "check", "right", "written", "words"), SLIPS)
def test_a_slip_shows_in_the_visible_check(name, check, right, written, words):
    visible, _ = failures(name, answers(name, (right, written)), last=f"test-{check}")
    assert re.search(words, visible[f"test-{check}"]), visible


def test_a_backward_pass_may_use_up_its_list_of_steps():
    written = answers(A7)
    (cell,) = (cell for cell, source in written.items() if "def lstm_backward" in source)
    written[cell] += """
keeps_the_list = lstm_backward
def lstm_backward(d_outputs, d_h_last, d_c_last, steps):
    return keeps_the_list(d_outputs, d_h_last, d_c_last, [steps.pop(0) for _ in d_outputs])
"""
    assert failures(A7, written, last="test-time") == ({}, {})


def returns():
    """Each answer cell's `return` statements, with the first check that follows the cell."""
    for name in NAMES:
        cells = marked_cells(name)
        for position, (source, kind) in enumerate(cells):
            # The inner function of `shrink` is the solution's own, and no task. Neither is that
            # of `reorder`, and a rule's `return None` gives no result that could be missed.
            needed = r"return (?!nn.Sparse|product.inputs|None)"
            for found in re.finditer(needed, source if kind["solution"] else ""):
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
