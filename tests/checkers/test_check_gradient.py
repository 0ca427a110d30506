import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.checkers import Mistake

random = np.random.default_rng(0)
X, G, S, T, H, W = (random.normal(size=s) for s in [(3, 4)] * 2 + [(3, 3)] * 3 + [(4, 3)])
P, REPEATS = al.softmax(X).value, [0, 2, 0]
OVERWRITTEN = np.stack([G[2], 0 * G[0], G[1]])

# fmt: off
GUESSES = [  # the mistake, the op, its input, the upstream gradient, the guess
    (Mistake.SIGN, al.cos, X, G, G * np.sin(X)),
    (Mistake.SIGN, lambda x: 1 - x, X, G, G),
    (Mistake.FACTOR, al.square, X, G, G * X),
    (Mistake.FACTOR, lambda x: x.mean(0), X, G[0], np.tile(G[0], (3, 1))),
    (Mistake.UPSTREAM_IGNORED, al.exp, X, G, np.exp(X)),
    (Mistake.UPSTREAM_IGNORED, lambda x: x @ W, X, H, np.ones((3, 3)) @ W.T),
    (Mistake.UPSTREAM_TWICE, al.sin, X, G, G * G * np.cos(X)),
    (Mistake.UPSTREAM_TWICE, lambda x: 3 * x, X, G, 3 * G * G),
    (Mistake.TRANSPOSE, lambda x: x @ T, S, H, H @ T),
    (Mistake.TRANSPOSE, lambda x: al.linear(x, T), S, H, H @ T.T),
    (Mistake.TRANSPOSE, lambda w: X @ w, W, H, H.T @ X),
    (Mistake.TRANSPOSE, lambda w: al.linear(S, w), T, H, H @ S),
    (Mistake.TRANSPOSE, lambda w: S @ w.T, T, H, H @ S),
    (Mistake.TRANSPOSE, lambda w: X @ w.T, G, H, H @ X),
    (Mistake.RESHAPE, al.transpose, X, W, W.reshape(3, 4)),
    (Mistake.RESHAPE, lambda x: x @ W, X, H, H @ W.reshape(3, 4)),
    (Mistake.BROADCAST, lambda b: X + b, X[0], G, G),
    (Mistake.BROADCAST, lambda b: X * b, X[:, :1], G, G * X),
    (Mistake.AXIS, lambda b: S + b, T[0], H, H.sum(1)),
    (Mistake.AXIS, lambda b: al.linear(X, W.T, b), T[0], H, H.sum(1)),
    (Mistake.SWAPPED, lambda x: x * P, X, G, G * X),
    (Mistake.SWAPPED, lambda x: x @ W, X, H, X.T @ H),
    (Mistake.OVERWRITE, lambda x: x[REPEATS], X, G, OVERWRITTEN),
    (Mistake.OVERWRITE, lambda x: al.sin(x) + al.exp(x), X, G, G * np.exp(X)),
    (Mistake.DIAGONAL, al.softmax, X, G, G * P * (1 - P)),
    (Mistake.DIAGONAL, al.batch_norm, X, G, G / np.sqrt(X.var(0) + 1e-5)),
    (Mistake.INPUT_FOR_OUTPUT, al.tanh, X, G, G * (1 - X**2)),
    (Mistake.INPUT_FOR_OUTPUT, al.sigmoid, X, G, G * X * (1 - X)),
    (Mistake.MASK, al.relu, X, G, G),
    (Mistake.MASK, al.dropout, X, G, 2 * G),
    (Mistake.IN_PLACE, al.sin, X, G, G * np.cos(np.sin(X))),
    (Mistake.SIGN, lambda x: al.cos(x) + al.exp(x), X, G, G * (np.sin(X) + np.exp(X))),
]
# fmt: on


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("mistake", "f", "value", "upstream", "guess"), GUESSES)
def test_a_mistake_by_hand_is_named(mistake, f, value, upstream, guess, dtype):
    x = al.parameter(value.astype(dtype), name="x")
    y = f(x)
    y.backward(upstream)
    true = x.grad.copy()
    report = al.check_gradient(x, guess)
    assert not report and report.input == "x"
    assert mistake in report.mistakes and len(report.mistakes) <= 2, report
    assert "text/html" in report._repr_mimebundle_()
    assert np.array_equal(x.grad, true) and al.check_gradient(x, true).mistake is None


def test_a_weight_updated_too_early_is_named():
    x, w = al.parameter(X), al.parameter(W)
    y = x @ w
    y.backward(H)
    w.value = W - 0.1 * w.grad
    report = al.check_gradient(x, H @ w.value.T)
    assert (report.op, report.mistakes) == ("matmul", (Mistake.IN_PLACE,))


def test_an_intermediate_is_checked_and_older_graphs_are_ignored():
    h = al.parameter(X) * 2
    older = al.exp(h)
    older.backward(G)
    newer = al.tanh(h)
    newer.backward(G)
    assert al.check_gradient(h, G * (1 - newer.value**2))
    report = al.check_gradient(h, 1 - newer.value**2)
    assert (report.op, report.mistakes) == ("tanh", (Mistake.UPSTREAM_IGNORED,))


def test_a_gradient_that_added_up_over_two_passes_is_explained():
    x = al.parameter(X)
    for _ in range(2):
        al.sin(x).sum().backward()
    assert "adds up" in repr(al.check_gradient(x, np.cos(X)))


def test_an_unknown_mistake_is_not_guessed_at():
    x = al.parameter(X)
    y = al.sin(x)
    y.backward(G)
    assert al.check_gradient(x, P).mistake == "no known pattern fits"


def test_either_slope_will_do_at_a_kink():
    x = al.parameter([-1.0, 0.0, 2.0])
    loss = al.relu(x).sum()
    loss.backward()
    assert al.check_gradient(x, [0, 1, 1]) and al.check_gradient(x, [0, 0, 1])
    assert not al.check_gradient(x, [0, 2, 1])


def test_rounding_is_no_mistake_but_a_tiny_gradient_still_counts():
    linear, norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
    y = norm(linear(X))
    y.backward(G)
    assert linear.bias.grad.any() and al.check_gradient(linear.bias, np.zeros(4))
    x = al.parameter(X.astype(np.float32))
    y = al.sin(x)
    y.backward(1e-9 * G)
    assert al.check_gradient(x, 1e-9 * G * np.cos(X))
    assert al.check_gradient(x, -1e-9 * G * np.cos(X)).mistakes == (Mistake.SIGN,)


def test_a_missing_piece_is_explained():
    x = al.parameter(1.0)
    with pytest.raises(al.GraphError, match="backward"):
        al.check_gradient(x, 1.0)
    (x * x).backward()
    with pytest.raises(al.GraphError, match="your gradient"):
        al.check_gradient(x, ...)
    with pytest.raises(TypeError, match="the tensor and then"):
        al.check_gradient(x.grad, x)
    assert not al.check_gradient(x, np.nan)
