"""Each mistake is planted in several ops, and has to be named wherever the op stands."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.checkers import Mistake
from tests.support import SAMPLES, same_state, varying

random = np.random.default_rng(0)
X, Y, S, T, W = (random.normal(size=s) for s in [(3, 4), (3, 4), (3, 3), (3, 3), (4, 2)])
CUBE, ROW, COLUMN = random.normal(size=(2, 3, 4)), random.normal(size=4), random.normal(size=(3, 1))
POSITIVE, REPEATS = np.abs(X) + 0.5, np.array([0, 2, 0, 0])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def relu(x):
    return np.maximum(x, 0)


def standardize(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def assigned(shape, index, grad):
    result = np.zeros(shape)
    result[index] += grad
    return result


def doubled_in_place(x):
    x *= 2
    return x


# fmt: off
PLANTED = {  # forward, backward, inputs
    Mistake.SIGN: [
        (np.cos, lambda g, y, x: g * np.sin(x), X),
        (np.subtract, lambda g, y, a, b: (g, g), X, Y),
        (lambda x: 1 / x, lambda g, y, x: g / x**2, np.array(1.5)),
    ],
    Mistake.FACTOR: [
        (np.square, lambda g, y, x: g * x, X),
        (np.mean, lambda g, y, x: g * np.ones_like(x), X),
        (lambda x: x.sum(0), lambda g, y, x: g * np.ones_like(x) / 3, X),
        (np.add, lambda g, y, a, b: (g, g.mean(0)), X, ROW),
    ],
    Mistake.UPSTREAM_IGNORED: [
        (np.exp, lambda g, y, x: y, X),
        (np.sum, lambda g, y, x: np.ones_like(x), X),
        (np.multiply, lambda g, y, a, b: (g * b, a), X, Y),
    ],
    Mistake.UPSTREAM_TWICE: [
        (np.exp, lambda g, y, x: g * g * y, X),
        (np.mean, lambda g, y, x: g * g * np.ones_like(x) / x.size, X),
        (softmax, lambda g, y, x: g * y * (g - (g * y).sum(-1, keepdims=True)), X),
    ],
    Mistake.TRANSPOSE: [
        (np.matmul, lambda g, y, a, b: (g @ b, a.T @ g), S, T),
        (np.matmul, lambda g, y, a, b: (g @ b.T, a @ g), X, W),
        (np.matmul, lambda g, y, a, b: (g @ b, a @ g), X, W),
        (np.matmul, lambda g, y, a, b: (g @ b.T, g.T @ a), X, W),
        (lambda a, b: a @ b.T, lambda g, y, a, b: (g @ b, g @ a), S, T),
        (lambda a, b: a @ b.T, lambda g, y, a, b: (g @ b, g @ a), X, W.T),
        (np.transpose, lambda g, y, x: g, S),
        (np.transpose, lambda g, y, x: g, X),
    ],
    Mistake.RESHAPE: [
        (np.transpose, lambda g, y, x: g.reshape(x.shape), X),
        (lambda x: x.transpose(1, 2, 0), lambda g, y, x: g.reshape(x.shape), CUBE),
        (np.matmul, lambda g, y, a, b: (g @ b.reshape(2, 4), a.T @ g), X, W),
    ],
    Mistake.BROADCAST: [
        (np.add, lambda g, y, a, b: (g, g), X, ROW),
        (np.multiply, lambda g, y, a, b: (g * b, g * a), X, COLUMN),
        (np.add, lambda g, y, a, b: (g, g[0]), X, ROW),
        (np.add, lambda g, y, a, b: (g, g.sum(0)), CUBE, ROW),
        (np.matmul, lambda g, y, a, b: (g @ b.T, a.mT @ g), CUBE, W),
    ],
    Mistake.AXIS: [
        (np.add, lambda g, y, a, b: (g, g.sum(1)), S, T[0]),
        (np.add, lambda g, y, a, b: (g, g.sum(1)), X, ROW),
        (np.multiply, lambda g, y, a, b: (g * b, (g * a).sum(0, keepdims=True)), X, COLUMN),
    ],
    Mistake.SWAPPED: [
        (np.multiply, lambda g, y, a, b: (g * a, g * b), X, Y),
        (np.divide, lambda g, y, a, b: (-g * y / b, g / b), X, POSITIVE),
        (np.matmul, lambda g, y, a, b: (a.T @ g, g @ b.T), X, W),
    ],
    Mistake.OVERWRITE: [
        (lambda x: x[REPEATS], lambda g, y, x: assigned(x.shape, REPEATS, g), X),
        (lambda x, i: x[i], lambda g, y, x, i: (assigned(x.shape, i, g), None), ROW, REPEATS),
        (lambda x: x + np.sin(x), lambda g, y, x: g * np.cos(x), X),
        (lambda x: x * sigmoid(x), lambda g, y, x: g * sigmoid(x), X),
    ],
    Mistake.DIAGONAL: [
        (softmax, lambda g, y, x: g * y * (1 - y), X),
        (softmax, lambda g, y, x: g * y, X),
        (lambda x: np.log(softmax(x)), lambda g, y, x: g * (1 - np.exp(y)), X),
        (lambda x: standardize(x, 0), lambda g, y, x: g / np.sqrt(x.var(0) + 1e-5), X),
        (lambda x: standardize(x, 1), lambda g, y, x: g / x.std(1, keepdims=True), X),
        (lambda x: x - x.mean(0), lambda g, y, x: g, X),
    ],
    Mistake.INPUT_FOR_OUTPUT: [
        (sigmoid, lambda g, y, x: g * x * (1 - x), X),
        (np.tanh, lambda g, y, x: g * (1 - x**2), X),
        (np.exp, lambda g, y, x: g * x, X),
        (softmax, lambda g, y, x: x * (g - (g * x).sum(-1, keepdims=True)), X),
    ],
    Mistake.OUTPUT_FOR_INPUT: [
        (np.log, lambda g, y, x: g / y, POSITIVE),
        (np.sin, lambda g, y, x: g * np.cos(y), X),
    ],
    Mistake.MASK: [
        (relu, lambda g, y, x: g, X),
        (relu, lambda g, y, x: g, -POSITIVE),
        (lambda x: np.clip(x, -0.5, 0.5), lambda g, y, x: g, X),
        (lambda x: np.where(x > 0, x, 0.1 * x), lambda g, y, x: g, X),
        (lambda x: x.max(0), lambda g, y, x: g * np.ones_like(x), X),
        (lambda x: x * (Y > 0) * 2, lambda g, y, x: g, X),
    ],
    Mistake.IN_PLACE: [
        (doubled_in_place, lambda g, y, x: 2 * g, X),
        (lambda x: np.maximum(x, 0, out=x), lambda g, y, x: g * (x > 0), X),
        (np.square, lambda g, y, x: g * doubled_in_place(x), X),
        (lambda x: 2 * x, lambda g, y, x: doubled_in_place(g), X),
    ],
    Mistake.SHAPE: [(np.add, lambda g, y, a, b: (g, g.sum(1)), X, COLUMN)],
    Mistake.NOT_FINITE: [(relu, lambda g, y, x: g * y / y, X)],
}
# fmt: on
CASES = {f"{m.name}-{i}": (m, case) for m, cases in PLANTED.items() for i, case in enumerate(cases)}


@pytest.mark.parametrize(("mistake", "case"), CASES.values(), ids=CASES.keys())
def test_a_planted_mistake_is_named_alone_and_inside_a_larger_function(mistake, case):
    forward, backward, first, *others = case
    op = al.custom_op(forward, backward, "mine")
    innocent = al.custom_op(np.tanh, lambda g, y, x: g * (1 - y**2), "innocent")

    def larger(x, *rest):
        return innocent(0.1 * op(x * 1.0, *rest)).sum() + x.sum()

    for f in (op, larger):
        report = al.gradcheck(f, first, *others)
        assert not report and report.op == "mine"
        assert mistake in report.mistakes and len(report.mistakes) <= 2, report
        assert mistake in report.mistake
        assert report.counterexample in report._repr_mimebundle_()["text/plain"]
    assert "innocent(0.1 * op(" in report.line.text


def test_the_input_at_fault_and_a_counterexample_are_given():
    op = al.custom_op(lambda top, low: top / low, lambda g, y, top, low: (g / low, g * y / low))
    report = al.gradcheck(op, [6.0], [2.0])
    g = report.upstream.item()
    assert (report.input, report.position) == ("low", 1)
    assert f"yours {1.5 * g:.5g}, true {-1.5 * g:.5g}" in report.counterexample


@pytest.mark.parametrize("x", [X, 0.7])
@pytest.mark.parametrize("rule", [lambda g, y, x: g * (np.cos(x) + x**2), lambda g, y, x: g * x**3])
def test_an_unknown_mistake_is_not_guessed_at(rule, x):
    report = al.gradcheck(al.custom_op(np.sin, rule), x)
    assert not report and report.mistakes == () and report.mistake == "no known pattern fits"


class Cube(al.Op):
    def __init__(self, rule):
        self._rule = rule

    def kernel(self, x, out):
        out[...] = x**3

    def backward(self, grad, output, x):
        return self._rule(grad, x)


def test_a_subclass_is_checked_to_any_order():
    assert al.gradcheck(Cube(lambda g, x: g * 3 * x**2), X, order=3).mistake is None
    report = al.gradcheck(lambda x: al.sin(Cube(lambda g, x: g * x**2)(x)), X)
    assert (report.op, report.mistakes) == ("cube", (Mistake.FACTOR,))
    frozen = Cube(lambda g, x: g * 3 * x.value**2)
    assert al.gradcheck(frozen, X)
    report = al.gradcheck(lambda x: al.sin(frozen(x)), X, order=2)
    assert (report.op, report.order, report.mistakes) == ("cube", 2, (Mistake.CUT,))


def test_a_kernel_that_writes_to_its_input_is_named():
    class Clamp(al.Op):
        def kernel(self, x, out):
            x[x < 0] = 0
            out[...] = x

        def backward(self, grad, output, x):
            return grad * (x > 0)

    x = al.parameter(X)
    report = al.gradcheck(lambda x: Clamp()(x).sum(), x)
    assert (report.op, report.mistakes) == ("clamp", (Mistake.IN_PLACE,))
    assert np.array_equal(x.value, X)


@pytest.mark.parametrize("cut", [al.stop_gradient, lambda x: x.detach()])
def test_a_cut_path_accuses_no_op(cut):
    report = al.gradcheck(lambda x: al.sin(cut(x)), X)
    assert (report.op, report.input, report.mistakes) == (None, "x", (Mistake.CUT,))


def test_the_nan_from_an_unchosen_where_is_named():
    report = al.gradcheck(lambda x: al.where(x >= 0, x, al.sqrt(-x)), 1.0)
    assert report.mistakes == (Mistake.NOT_FINITE,)


DIFFERENTIABLE = {
    name: (kind, sample)
    for name, (kind, sample) in SAMPLES.items()
    if kind.differentiable and not kind.blocks_gradient and varying(kind, sample)
    if sample.attributes.get("dtype") != "int64"
}


@pytest.mark.parametrize(("kind", "sample"), DIFFERENTIABLE.values(), ids=DIFFERENTIABLE.keys())
def test_no_built_in_op_is_accused(kind, sample):
    arrays, positions = sample.arrays(), varying(kind, sample)

    def f(*given, dtype=float):
        chosen = {i: x.astype(dtype) for i, x in zip(positions, given)}
        return kind(**sample.attributes)(*(chosen.get(i, a) for i, a in enumerate(arrays)))

    inputs = [arrays[i] for i in positions]
    assert al.gradcheck(f, *inputs, order=2 if sum(a.size for a in inputs) < 20 else 1)
    assert al.gradcheck(lambda *given: f(*given, dtype=np.float32), *inputs)


# fmt: off
RIGHT = {
    "on a kink": (al.relu, [0.0, 1e-9, -1e-7, 1.0]),
    "own op on a kink": (al.custom_op(np.abs, lambda g, y, x: g * np.sign(x)), [0.0, 1e-7]),
    "kinks that cancel": (lambda x: al.relu(x) - al.relu(-x), [0.0, 1.0]),
    "ties": (lambda x: al.max_pool2d(x, 2, 1), np.ones((1, 1, 3, 3))),
    "a jump": (lambda x: al.where(x > 0, x + 1, x), [0.0, 1e-7]),
    "float32 inside": (al.custom_op(lambda x: np.exp(np.float32(x)), lambda g, y, x: g * y), X),
    "hidden float32": (al.custom_op(lambda x: np.sin(np.float32(x)) * Y, lambda g, y, x: g * Y * np.cos(x)), X),  # noqa: E501
    "dropout": (lambda x: al.dropout(al.tanh(x)), X),
    "NumPy's dropout": (al.custom_op(lambda x: x * (np.random.rand(3, 4) > 0.5), lambda g, y, x: g * (y != 0)), X),  # noqa: E501
    "zero gradient": (lambda x: al.softmax(x).sum(), X),
    "zero by cancelling": (lambda x: al.batch_norm(x).sum(), X),
    "saturated": (al.tanh, [30.0, -18.0, 9.0]),
    "tiny inputs": (al.log, [1e-9, 1e-4]),
    "huge inputs": (al.sin, [1e6, 1e9]),
    "a huge offset": (lambda x: (x + 1e9) - 1e9, X),
    "the domain's edge": (al.sqrt, [0.0, 4.0]),
    "a rare class": (al.cross_entropy, [[1e-8, 1 - 1e-8]], [0]),
    "a -inf mask": (lambda x: al.where(Y > 0, x, -np.inf), X),
    "a branch": (lambda x: al.cond(x.sum() > 0, al.exp, al.sin, x), X),
    "several results": (lambda x, axis: (x.sum(axis), {"y": x * x}), X, 1),
    "whole numbers": (lambda x: x**2, 3),
}
# fmt: on


@pytest.mark.parametrize("case", RIGHT.values(), ids=RIGHT.keys())
def test_there_is_no_false_alarm(case):
    report = al.gradcheck(*case)
    assert report and report.mistake is None, report


@pytest.mark.parametrize(("seed", "scale"), [(0, 0), (24, 0), (56, 1e-3), (7, 1e-3)])
def test_many_kinks_within_a_float32_step_raise_no_alarm(seed, scale):
    al.seed(seed)
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 4)
    model = nn.Sequential(*layers)
    report = al.gradcheck(lambda x: al.softmax_cross_entropy(model(x), [0, 3, 1]), scale * X)
    assert report, report


def test_a_small_error_is_found_even_inside_a_float32_model():
    op = al.custom_op(np.tanh, lambda g, y, x: 1.002 * g * (1 - y**2), "mine")
    first, second = nn.Linear(4, 5), nn.Linear(5, 2)
    report = al.gradcheck(lambda x: second(op(first(x))).sum() + 1000, X)
    assert (report.op, report.mistakes) == ("mine", (Mistake.FACTOR,))


def test_checking_changes_no_state():
    model = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 2))
    x, before = al.parameter(X), model.state_dict()
    al.seed(3)
    expected = al.dropout(np.ones(50)).value
    al.seed(3)
    with al.no_grad():
        assert al.gradcheck(model, x, order=2)
    assert same_state(model.state_dict(), before)
    assert all(leaf.grad is None for leaf in (x, *model.parameters()))
    assert np.array_equal(al.dropout(np.ones(50)).value, expected)


def test_one_wrong_element_among_many_is_found_in_few_calls():
    x, calls = np.random.default_rng(1).normal(size=(200, 200)), []

    def forward(x):
        calls.append(1)
        return relu(x)

    assert al.gradcheck(al.custom_op(forward, lambda g, y, x: g * (x > 0)), x)
    assert len(calls) < 60
    stray = np.zeros(x.shape)
    stray[123, 45] = 0.5
    report = al.gradcheck(al.custom_op(forward, lambda g, y, x: g * ((x > 0) + stray)), x)
    assert "At [123, 45]" in report.counterexample and len(calls) < 1500
    assert len(report._repr_mimebundle_()["text/html"]) < 30_000


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((al.exp,), "needs a point"),
        ((lambda x: x.value, X), "custom_op"),
        ((lambda x: al.parameter(1.0) * 2, X), "does not use its inputs"),
        ((lambda x: x * random.normal(), X), "another result on each call"),
        ((al.log, -1.0), "not finite"),
        ((al.custom_op(np.sqrt, lambda g, y, x: g / (2 * y)), [-1.0, 4.0]), "not finite at these"),
        ((al.sqrt, 0.0), "domain"),
        ((al.argmax, X), "no gradient"),
    ],
)
def test_what_cannot_be_checked_is_refused(arguments, words):
    with pytest.raises(al.GraphError, match=words):
        al.gradcheck(*arguments)


def test_a_custom_op_has_no_second_derivative():
    with pytest.raises(al.GraphError, match="subclass"):
        al.gradcheck(al.custom_op(np.exp, lambda g, y, x: g * y), X, order=2)


def test_names_stay_text():
    report = al.gradcheck(al.custom_op(np.exp, lambda g, y, x: -g * y, "<b>$x$"), X)
    page = report._repr_mimebundle_()["text/html"]
    assert "&lt;b&gt;" in page and "$x$" not in page


def test_a_partly_detached_path_is_wrong_in_float32_too():
    layer = nn.Linear(4, 2)
    assert not al.gradcheck(lambda x: layer(x * x.detach()), X)
    assert not al.gradcheck(lambda x: x + 0.01 * x.value, X)
