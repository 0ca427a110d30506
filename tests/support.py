"""Helpers that several test files share."""

import numpy as np

import autograd_lab as al
from autograd_lab.core.registry import OPS

MODES = ["eager", "plain", "optimized"]
SAMPLES = {
    f"{name}-{i}": (kind, sample)
    for name, kind in OPS.items()
    for i, sample in enumerate(kind.samples)
}


def close(actual, expected, tolerance=1e-9):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def value_and_gradients(mode, f, *values):
    """The scalar f(*values) and its gradients, computed in one of the MODES."""
    leaves = [al.parameter(value) for value in values]
    loss = f(*leaves)
    if mode == "eager":
        loss.backward()
        return loss.item(), [leaf.grad for leaf in leaves]
    program = al.Graph(loss=loss).compile(optimize=mode == "optimized")
    return program.backward(), [leaf.grad for leaf in leaves]


def finite_differences(f, array, step=1e-6):
    """The gradient of a scalar function of one array."""
    result = np.zeros(array.shape)
    for place in np.ndindex(array.shape):
        nudge = np.zeros(array.shape)
        nudge[place] = step
        result[place] = (f(array + nudge) - f(array - nudge)) / (2 * step)
    return result


def varying(kind, sample):
    """The positions of the sample's operands that have gradients."""
    return [
        i
        for i, operand in enumerate(sample.operands)
        if isinstance(operand, tuple) and i not in kind.state_operands
    ]


def classifier(model, features, optimizer=None, optimize=True):
    x, y = al.input("x", (None, features)), al.target("y", (None,), dtype=int)
    probabilities = al.softmax(model(x))
    graph = al.Graph(probabilities, loss=al.cross_entropy(probabilities, y))
    return graph.compile(optimizer, optimize)


def batch(rows=8, features=4, classes=3, seed=0):
    random = np.random.default_rng(seed)
    return random.standard_normal((rows, features), np.float32), random.integers(classes, size=rows)


def same_state(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def python_scan(f, carry, xs, reverse=False):
    """What `al.scan` means, for xs that is a tensor or a tuple, and y that may also be None."""
    rows = [*zip(*xs)] if isinstance(xs, tuple) else xs
    ys = [None] * len(rows)
    for t in range(len(rows))[:: -1 if reverse else 1]:
        carry, ys[t] = f(carry, rows[t])
    if isinstance(ys[0], tuple):
        return carry, tuple(map(al.stack, zip(*ys)))
    return carry, None if ys[0] is None else al.stack(ys)
