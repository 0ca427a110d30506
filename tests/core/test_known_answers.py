"""Published values, and traps that other engines fell into."""

import gc
import math

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import optim
from tests.support import MODES, close, value_and_gradients

A = [[1.0, 2.0], [3.0, 4.0]]
CASES = {
    "Baydin et al.": (
        lambda a, b: al.log(a) + a * b - al.sin(b),
        (2, 5),
        11.652071455,
        (5.5, 1.716337815),
    ),
    "CS231n sum and product": (lambda x, y, z: (x + y) * z, (-2, 5, -4), -12, (-4, -4, 3)),
    "CS231n max gate": (
        lambda x, y, z, w: 2 * (x * y + al.maximum(z, w)),
        (3, -4, 2, -1),
        -20,
        (-8, 6, 2, 0),
    ),
    "CS231n neuron": (lambda b: al.sigmoid(2 * -1 + -3 * -2 + b), (-3,), 0.7310586, (0.1966119,)),
    "both sides broadcast": (
        lambda a, b: (a * b).sum(),
        (np.ones((4, 1)), np.ones((1, 4))),
        16,
        (np.full((4, 1), 4), np.full((1, 4), 4)),
    ),
    "matrix by vector": (lambda a, b: (a @ b).sum(), (A, [5, 6]), 56, ([[5, 6], [5, 6]], [4, 6])),
    "repeated index": (lambda x: x[[0, 0]].sum(), ([3, 4],), 6, ([2, 0],)),
    "tied maximum": (lambda x: x.max(), ([1, 1],), 1, ([0.5, 0.5],)),
    "extreme logits": (
        lambda z: al.softmax_cross_entropy(z, 0),
        ([-431, 279, 427],),
        858,
        ([-1, 0, 1],),
    ),
    "a fork": (lambda x, y: ((x + y) + x).sum(), ([1], [1]), 3, ([2], [1])),
    "relu blocks an infinite slope": (
        lambda x: al.sqrt(al.relu(x)).sum(),
        ([-1, 4],),
        2,
        ([0, 0.25],),
    ),
    "relu at both zeros": (lambda x: al.relu(x).sum(), ([0.0, -0.0] * 33,), 0, ([0] * 66,)),
    "power at zero": (lambda x: x**0 + x**1 + x**2, (0,), 1, (1,)),
    "std of equal numbers": (lambda x: x.std(), ([3, 3, 3],), 0, ([0, 0, 0],)),
    "a class that is masked out": (
        lambda z: al.softmax_cross_entropy(z + np.array([[0, 0, -np.inf]]), [0]),
        ([[0, 0, 0]],),
        math.log(2),
        ([[-0.5, 0.5, 0]],),
    ),
    "a probability of zero elsewhere": (
        lambda p: al.cross_entropy(p, [0]),
        ([[1, 0]],),
        0,
        ([[-1, 0]],),
    ),
}
every_mode = pytest.mark.parametrize("mode", MODES)


@every_mode
@pytest.mark.parametrize(("f", "point", "value", "gradients"), CASES.values(), ids=CASES.keys())
def test_value_and_gradient(mode, f, point, value, gradients):
    actual, slopes = value_and_gradients(mode, f, *point)
    close(actual, value, 1e-7)
    for slope, expected in zip(slopes, gradients, strict=True):
        close(slope, expected, 1e-7)


@every_mode
def test_a_chain_of_ten_thousand_needs_no_recursion(mode):
    def chain(x):
        for _ in range(10_000):
            x = x + 1
        assert "op=add" in repr(x)
        return x

    assert value_and_gradients(mode, chain, 0.0) == (10_000, [1])
    gc.collect()


@every_mode
def test_doubling_sixty_times_visits_each_node_once(mode):
    def doubled(x):
        for _ in range(60):
            x = x + x
        return x

    assert value_and_gradients(mode, doubled, 1.0) == (2**60, [2**60])


@every_mode
def test_the_derivatives_of_a_gaussian(mode):
    def derivative(order):
        def f(x):
            y = al.exp(-(x**2))
            for _ in range(order - 1):
                (y,) = al.gradients(y, [x])
            return y

        return value_and_gradients(mode, f, 0.0)[1][0]

    assert [derivative(order) for order in (1, 2, 3, 4)] == [0, -2, 0, 12]


@every_mode
def test_a_nan_behind_where_reaches_the_gradient_as_in_pytorch(mode):
    value, (slope,) = value_and_gradients(mode, lambda x: al.where(x >= 0, x, al.sqrt(-x)), 1.0)
    assert value == 1 and np.isnan(slope)


@every_mode
def test_gradients_share_no_memory(mode):
    _, (dx, dy) = value_and_gradients(mode, lambda x, y: (x + y).sum(), [1, 2], [3, 4])
    assert not np.shares_memory(dx, dy)


def test_backward_twice_accumulates_only_at_the_leaves():
    a, b = al.parameter(1.0), al.parameter(1.0)
    c = a + b
    e = c * 1
    e.backward()
    e.backward()
    assert (a.grad, c.grad) == (2, 1)


def test_a_leaf_that_changed_gives_the_gradient_at_its_old_value():
    x = al.parameter(3.0)
    y = x * x
    x.value = 5
    y.backward()
    (slope,) = al.gradients(y, [x])
    assert (x.grad, slope.item(), al.gradients(slope, [x])[0].item()) == (6, 6, 2)
    assert al.trace(y).values[x] == 3


def test_a_loss_never_broadcasts():
    for loss in (al.mse_loss, al.binary_cross_entropy_with_logits):
        with pytest.raises(al.ShapeError, match=r"\(3, 1\).*\(3,\)"):
            loss(np.ones((3, 1)), np.ones(3))


@pytest.mark.parametrize("optimize", [False, True])
def test_a_penalty_uses_todays_weights(optimize):
    w = al.parameter([2.0])
    program = al.Graph(loss=(w**2).sum()).compile(optim.SGD([w], lr=0.25), optimize)
    assert [program.step() for _ in range(3)] == [4, 1, 0.25]


@pytest.mark.parametrize("optimize", [False, True])
def test_each_backward_uses_its_own_dropout_mask(optimize):
    w = al.parameter(np.ones(200))
    program = al.Graph(loss=al.dropout(w).sum()).compile(optimize=optimize)
    masks = []
    for _ in range(2):
        w.grad = None
        assert program.backward() == w.grad.sum()
        masks.append(w.grad)
    assert not np.array_equal(*masks)


@every_mode
@pytest.mark.parametrize("label", [-1, 10, 2.5])
def test_a_bad_label_is_named(mode, label):
    with pytest.raises(ValueError, match=f"label {label}"):
        value_and_gradients(
            mode, lambda z: al.softmax_cross_entropy(z, al.tensor([0, label])), np.zeros((2, 10))
        )


def test_if_on_a_placeholder_points_to_cond():
    with pytest.raises(al.GraphError, match=r"al\.cond"):
        bool(al.input("h", ()) > 0)
