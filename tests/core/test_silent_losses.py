"""Ways in which a result or a gradient could go wrong without a word."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import MODES, close, value_and_gradients

every_mode = pytest.mark.parametrize("mode", MODES)


@pytest.mark.parametrize(
    "f",
    [lambda v: np.array([v[0] ** 2, v[1]]), lambda v: v * math.sin(v[0]), lambda v: float(v[0])],
)
def test_a_transform_refuses_code_that_leaves_the_graph(f):
    with pytest.raises(al.GraphError, match=r"al\.stack"):
        al.jacobian(f)([1.0, 2.0])


def test_a_data_frames_own_product_cannot_drop_a_gradient():
    frame, w = pd.DataFrame([[1.0, 2.0]]), al.parameter([1.0, 2.0])
    with pytest.raises(al.GraphError, match=r"al\.matmul"):
        frame @ w
    assert al.matmul(frame, w).requires_grad


@pytest.mark.parametrize("value", [[-1.0, 2.0], -1.0])
def test_a_comparison_is_named_whatever_its_value(value):
    x = al.parameter(value)
    for ask in ((x > 0).mean().backward, lambda: al.gradients((x > 0).mean(), [x])):
        with pytest.raises(al.GraphError, match="through greater"):
            ask()


def test_the_optimized_softmax_keeps_small_probabilities():
    program = al.Graph(al.log(al.softmax(al.input("x", (None, 2))))).compile()
    close(program.predict([[-30, -105], [0, -1]])[0], [0, -75], 1e-5)
    close(program.predict([[-200, -275]]), [[0, -75]], 1e-5)


def test_nan_data_is_refused_even_where_a_comparison_would_hide_it():
    w = al.parameter(1.0)
    program = al.Graph(loss=((al.input("x", (None,)) > 0) * w).sum()).compile(optim.SGD([w]))
    with pytest.raises(ValueError, match="NaN"):
        program.step([1, np.nan])


def test_a_students_optimizer_cannot_step_on_a_nan_gradient():
    class Signs(optim.Optimizer):
        def update(self, weight, grad, state, lr):
            return weight - al.where(grad > 0, lr, -lr), state

    w = al.parameter(0.0)
    optimizer, loss = Signs([w], 0.1), al.sqrt(w) * 0
    loss.backward()
    for step in (optimizer.step, al.Graph(loss=loss).compile(optimizer).step):
        with pytest.raises(al.NumericalError):
            step()
    assert w.item() == 0


def test_a_double_softmax_is_refused_under_no_grad_and_after_an_edit():
    z = al.parameter([[1.0, 2.0]])
    with al.no_grad(), pytest.raises(al.GraphError, match="straight from softmax"):
        al.softmax_cross_entropy(al.softmax(z), [0])
    graph = al.Graph(loss=al.softmax_cross_entropy(z, [0]))
    graph.insert_after(graph.find(z), "softmax")
    with pytest.raises(al.GraphError, match="straight from softmax"):
        graph.compile()


def test_a_modules_own_mode_follows_the_programs_call():
    class Net(nn.Module):
        def forward(self, x):
            return al.dropout(x * al.parameter(1.0), training=self.training)

    ones = np.ones(51)
    for model in (Net(), Net().eval()):
        y = model(al.input("x", (None,)))
        program = al.Graph(y, loss=y.sum()).compile()
        assert program.loss(ones) == 51 != program.backward(ones)
        assert (model(ones).sum().item() != 51) is model.training


def test_an_edit_cannot_leave_a_captured_derivative_behind():
    x = al.input("x", (None, 1))
    u = nn.Sequential(nn.Linear(1, 3), nn.Tanh(), nn.Linear(3, 1))(x)
    graph = al.Graph({"u": u, "slope": al.gradients(u.sum(), x)})
    (tanh,) = graph.nodes_of_type("tanh")
    for edit in (graph.replace_node, graph.insert_after):
        with pytest.raises(al.GraphError, match="holds a derivative"):
            edit(tanh, "relu")


@every_mode
def test_long_sums_do_not_lose_their_tail(mode):
    column = np.full((400_000, 2), 1000.1, np.float32)
    mean, _ = value_and_gradients(mode, lambda x: x.mean(0)[0], column)
    assert mean == pytest.approx(1000.1, 1e-6)
    rows, bias = np.zeros((5000, 2), np.float16), np.zeros(2, np.float16)
    assert value_and_gradients(mode, lambda b: (rows + b).sum(), bias)[1][0].tolist() == [5000] * 2
    _, (slope,) = value_and_gradients(mode, al.mean, np.ones(70_000, np.float16))
    assert slope[0] == pytest.approx(1 / 70_000, 0.01)


def test_a_kernel_that_writes_nothing_is_caught_and_a_random_one_is_not_merged():
    class Rebinds(al.Op):
        def kernel(self, x, out):
            return x * 2

    class Noise(al.Op):
        def kernel(self, x, out):
            out[...] = random.random(x.shape)

    random, x = np.random.default_rng(0), al.tensor([1.0, 2.0])
    with pytest.raises(al.GraphError, match=r"out\[\.\.\.\]"):
        Rebinds()(x)
    assert al.Graph(Noise()(x) - Noise()(x)).compile().predict().all()


def test_a_custom_op_gets_its_real_numbers_wherever_they_are_known():
    repeat = al.custom_op(lambda a, k: np.repeat(a, k), lambda g, y, a, k: (g, None))
    x = al.input("x", (2,))
    assert [repeat(x, 3).shape, repeat(x, 2).shape] == [(6,), (4,)]
    factor = al.custom_op(np.linalg.cholesky, lambda g, y, a: g)
    close(al.Graph(factor(al.parameter(4 * np.eye(3)))).compile().predict(), 2 * np.eye(3))
    with pytest.raises(np.linalg.LinAlgError, match="stand-ins"):
        factor(al.input("x", (30, 30)))


def test_loading_another_pattern_between_the_passes_is_an_error():
    first, second = (nn.prune(nn.Linear(6, 6), 0.5) for _ in range(2))
    loss = second(np.ones((1, 6))).sum()
    second.load_state_dict(first.state_dict())
    with pytest.raises(al.GraphError, match="loaded after"):
        loss.backward()


def test_gradients_work_inside_either_branch():
    a = al.parameter([1.0, 2.0])
    for taken, expected in [(True, [2, 4]), (False, [1, 2])]:
        assert (
            al.cond(taken, lambda: al.gradients((a * a).sum(), a), lambda: a).tolist() == expected
        )


def test_small_courtesies():
    w = same = al.parameter([[1.0, 2.0]])
    with al.no_grad():
        w **= 2
    assert w is same and 4 in w and 3 not in w
    with pytest.raises(ValueError, match="WRITEABLE"):
        w.value.setflags(write=True)
    x = al.input("x", (None, 2))
    program = al.Graph(x / np.sqrt(x.shape[0])).compile()
    frame = pd.DataFrame(np.ones((4, 2)), columns=["a", "b"])
    assert (program.predict(frame) == 0.5).all()
    with pytest.raises(al.ShapeError, match="order"):
        pickle.loads(pickle.dumps(program)).predict(frame[["b", "a"]])
    with pytest.raises(al.ShapeError, match="2049"):
        al.Graph(-al.target("y", (None,), np.float16)).compile().predict([2049])
