"""Each pass has a model on which it must act, and something that is true only if it has."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.backends.numpy import executable
from autograd_lab.compiler import passes
from autograd_lab.ops.activations import Relu

X = al.input("x", (None, 64))
LABELS = al.target("y", (None,), int)


def predicting(output):
    return al.Graph(output).compile().schedule("predict")


def training(loss):
    graph = al.Graph(loss=loss)
    return graph.compile(optim.SGD(graph.parameters())).schedule("step")


def weight(*shape):
    return al.parameter(np.ones(shape, np.float32), "w")


def ops(schedule):
    return [step.op for step in schedule]


def calls(schedule, kernel):
    return schedule.source.count(f" {kernel}(")


def classifier():
    return training(al.cross_entropy(al.softmax(nn.Linear(64, 70)(X)), LABELS))


def recurrent():
    w = weight(64, 64)
    return al.scan(lambda h, x: (al.tanh(h + x @ w), al.exp(h)), X[0], X)[0].sum()


class Leaky(Relu):
    def kernel(self, x, out):
        out[...] = np.maximum(x, x / 2)


class Doubling(al.Op):
    def kernel(self, x, out):
        out[...] = 2 * x

    def backward(self, grad, output, x):
        return Leaky()(grad)


def pool(x, activation=al.relu):
    return al.max_pool2d(activation(x.reshape(-1, 1, 8, 8)), 2)


def pooled_in_a_loop():
    """Pooling first makes a value that the loop did not save when it was traced."""
    w = weight(64)
    return training(al.scan(lambda _, row: (None, pool(row * w)), None, X)[1].sum())


# For each pass, in order: a schedule, and what holds of it.
NEUTRAL = [
    ("seal your own ops", lambda: predicting(pool(X, Leaky())), lambda s: "leaky" in ops(s)),
    ("fold the mode", lambda: predicting(nn.BatchNorm1d(64)(X)), lambda s: "mean" not in ops(s)),
    (
        "store running statistics",
        lambda: training(nn.BatchNorm1d(64)(X).sum()),
        lambda s: "running_mean" in s.updates and "track" not in ops(s),
    ),
    (
        "trim loops",
        pooled_in_a_loop,
        lambda s: ops(s).index("relu") > ops(s).index("window_max"),
    ),
    ("fuse softmax and cross-entropy", classifier, lambda s: "cross_entropy" not in ops(s)),
    (
        "pool before ReLU",
        lambda: predicting(pool(X)),
        lambda s: ops(s).index("relu") > ops(s).index("window_max"),
    ),
    ("save for the backward pass", pooled_in_a_loop, lambda s: "backward" in {x.phase for x in s}),
    ("add the backward pass", classifier, lambda s: "backward" in {step.phase for step in s}),
    (
        "seal your own ops",
        lambda: training(Doubling()(X * weight(64)).sum()),
        lambda s: not calls(s, "maximum"),
    ),
    (
        "inline checkpoints",
        lambda: training(al.checkpoint(lambda h: al.sin(al.exp(h)))(X * weight(64)).sum()),
        lambda s: ops(s).count("exp") == 2,
    ),
    (
        "trim loops",
        lambda: al.Graph(recurrent()).compile(optimize=False).schedule("predict"),
        lambda s: [len(step.outputs) for step in s if step.op == "scan"] == [1],
    ),
    (
        "gather scatters",
        lambda: training(sum(al.sin(row) for row in weight(4, 2)).sum()),
        lambda s: "scatter" not in ops(s),
    ),
    (
        "fold constants",
        lambda: predicting(al.zeros_like(al.exp(X)) + X),
        lambda s: "exp" not in ops(s),
    ),
    (
        "merge common subexpressions",
        lambda: predicting(al.sin(X) - al.sin(X)),
        lambda s: len(s) == 2,
    ),
    ("simplify", lambda: predicting(al.sin(X.T.T * 1)), lambda s: ops(s) == ["sin"]),
    ("move work out of loops", lambda: predicting(recurrent()), lambda s: "matmul" in ops(s)),
    (
        "simplify",
        lambda: training(recurrent()),
        lambda s: [step.op for step in s if step.phase == "backward"][-1] != "add",
    ),
]
NUMPY = [
    ("store transposed", classifier, lambda s: "weight_T" in s.source),
    ("spell out", classifier, lambda s: not calls(s, "add_bias")),
    ("merge common subexpressions", classifier, lambda s: s.source.count("row_softmax") == 1),
    ("keep layouts", lambda: predicting(al.exp(X.T)), lambda s: "exp(x," in s.source),
    ("choose kernels", lambda: predicting(X.sum(0)), lambda s: "dot(ones, x," in s.source),
    (
        "merge common subexpressions",
        lambda: predicting((h := X.reshape(-1, 8, 8) + 1) @ weight(8, 2) + h @ weight(8, 2)),
        lambda s: sum("= reshape" in line for line in s.source.splitlines()) == 4,
    ),
    ("make copies explicit", lambda: predicting(X.T.reshape(-1)), lambda s: calls(s, "copy") == 1),
]
CASES = [(passes, i, *case) for i, case in enumerate(NEUTRAL)]
CASES += [(executable, i, *case) for i, case in enumerate(NUMPY)]


def test_every_pass_has_a_case():
    for owner, cases in ((passes, NEUTRAL), (executable, NUMPY)):
        assert [each.name for each in owner.PASSES] == [name for name, *_ in cases]


@pytest.mark.parametrize(
    ("owner", "position", "name", "make", "holds"),
    CASES,
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_pass_fires_and_is_missed_when_it_is_switched_off(
    monkeypatch, owner, position, name, make, holds
):
    schedule = make()
    assert holds(schedule) and any(p.name == name and p.changed for p in schedule.passes)
    monkeypatch.setattr(owner, "PASSES", owner.PASSES[:position] + owner.PASSES[position + 1 :])
    try:
        is_missed = not holds(make())
    except (ValueError, KeyError):  # what comes after it cannot do without it
        is_missed = True
    assert is_missed


def test_the_schedule_shows_the_math_and_the_source_shows_the_tricks():
    model = nn.Sequential(nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 3))
    schedule = training(al.softmax_cross_entropy(model(X), LABELS))
    assert "d_bias_0 = sum(d_t3, axis=0)" in repr(schedule) and "dot" not in ops(schedule)
    assert "dot(ones" in schedule.source and "maximum(t3, zeros" in schedule.source
    for step in schedule:
        if step.output.name.startswith("d_weight"):
            assert step.op == schedule[step.origin - 1].op == "matmul"
