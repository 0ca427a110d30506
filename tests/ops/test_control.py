import itertools

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import MODES, close, value_and_gradients

every_mode = pytest.mark.parametrize("mode", MODES)
both_compilers = pytest.mark.parametrize("optimize", [False, True])


def counting(calls):
    def forward(x):
        calls.append("forward")
        return x * 2

    return al.custom_op(forward, lambda grad, y, x: calls.append("backward") or grad * 2)


@pytest.mark.parametrize("predicate", [True, al.tensor([True]), lambda x: x.sum() > 0])
def test_output_one_is_true_and_shares_the_datas_memory(predicate):
    data = al.tensor([1.0, 2.0])
    if_false, if_true = al.switch(data, predicate)
    assert np.shares_memory(if_true.value, data.value)
    dead = al.relu(if_false).sum()
    assert dead.shape == ()
    with pytest.raises(al.GraphError, match="dead"):
        dead.item()


def test_the_untaken_branch_never_runs_eagerly():
    calls = []
    spy, x, w = counting(calls), al.parameter([1.0]), al.parameter(3.0)
    al.cond(x.sum() < 0, lambda: al.sin(spy(x) * w), lambda: x * 5).sum().backward()
    assert not calls and (x.grad, w.grad) == (5, 0)


@both_compilers
def test_one_program_takes_each_branch_and_runs_only_that(optimize):
    calls = []
    spy, x, w = counting(calls), al.input("x", (None,)), al.parameter(np.float32(3))
    y = al.cond(x.sum() > 0, lambda: spy(w * x), lambda: al.sqrt(-x))
    program = al.Graph(y, loss=y.sum()).compile(optimize=optimize)
    calls.clear()  # it ran on stand-ins, to learn its shape
    assert program.backward([-4, -9]) == 5 and not calls and w.grad == 0
    assert program.backward([1, 2]) == 18 and calls == ["forward", "backward"] and w.grad == 6
    assert program.predict([-1]).tolist() == [1]
    assert list(program.trace([1]).flow_path.values()) == [True]
    assert list(program.trace([-1]).flow_path.values()) == [False]


@every_mode
def test_a_nan_in_the_untaken_branch_cannot_leak(mode):
    def f(x, w):
        return al.cond(x > 0, lambda: x * x, lambda: al.log(-w) * al.sqrt(-x))

    assert value_and_gradients(mode, f, 3.0, 1.0) == (9, [6, 0])


def nested(branch, x, w):
    def inner():
        return branch(w > 0, lambda: al.sin(x) * w, lambda: branch(x > 1, lambda: w, lambda: x * x))

    return branch(x > 0, inner, lambda: branch(x * w > 0, lambda: al.exp(w), lambda: 7.0)) * x


@both_compilers
def test_nested_branches_match_plain_python_to_second_order(optimize):
    def python(predicate, true_fn, false_fn):
        return true_fn() if predicate else false_fn()

    def objective(branch, x, w):
        y = nested(branch, x, w)
        return y + al.gradients(y * w, [x])[0] ** 2

    x, w = al.parameter(0.5), al.parameter(0.5)
    program = al.Graph(loss=objective(al.cond, x, w)).compile(optimize=optimize)
    for point in itertools.product([-1.5, 0.5, 2.0], [-0.7, 1.2]):
        expected, slopes = value_and_gradients("eager", lambda *v: objective(python, *v), *point)
        value, eager = value_and_gradients("eager", lambda *v: objective(al.cond, *v), *point)
        x.value, w.value = point
        x.grad = w.grad = None
        close([value, program.backward()], [expected] * 2)
        close([eager, [x.grad, w.grad]], [slopes] * 2)
        with al.no_grad():
            close(nested(al.cond, x, w).value, nested(python, x, w).value)


@every_mode
def test_raw_switches_nest_and_give_unused_parameters_zeros(mode):
    def f(x, v, w):
        low, high = al.switch(x, x > 0)
        middle, top = al.switch(high, lambda h: h > 1)
        return al.merge(low * v, al.merge(middle * w, top * top))

    assert value_and_gradients(mode, f, -1.0, 2.0, 3.0) == (-2, [2, -1, 0])
    assert value_and_gradients(mode, f, 0.5, 2.0, 3.0) == (1.5, [3, 0, 0.5])
    assert value_and_gradients(mode, f, 4.0, 2.0, 3.0) == (16, [8, 0, 0])


def test_branches_may_return_several_tensors():
    x = al.tensor(2.0)
    result = al.cond(True, lambda: {"a": (x, -x)}, lambda: {"a": (0.0, x)})
    assert [t.item() for t in result["a"]] == [2, -2]
    with pytest.raises(al.GraphError, match="same arrangement"):
        al.cond(True, lambda: (x, x), lambda: x)
    with pytest.raises(al.ShapeError, match="same shape"):
        al.cond(True, lambda: x, lambda: al.stack([x, x]))


@both_compilers
def test_running_statistics_move_only_on_the_branch_taken(optimize):
    norm, x = nn.BatchNorm1d(1), al.input("x", (None, 1))
    loss = al.cond(x.sum() > 0, norm, al.negative, x).sum()
    program = al.Graph(loss=loss).compile(optim.SGD(norm.parameters()), optimize)
    program.step([-1, -3])
    assert norm.running_mean.item() == 0
    program.step([1, 3])
    close(norm.running_mean.value, [0.2], 1e-6)
    assert norm.num_batches_tracked.item() == 1


def test_misuse_is_a_clear_error():
    x = al.tensor([1.0, 2.0])
    dead, live = al.switch(x, True)
    with pytest.raises(al.GraphError, match="2 of its 2 are live"):
        al.merge(live, live * 2)
    with pytest.raises(al.GraphError, match="none of its 2 are live"):
        al.merge(dead, al.switch(x, False)[1])
    with pytest.raises(al.GraphError, match="same side"):
        al.merge(dead, dead * 2)
    with pytest.raises(al.ShapeError, match="one element"):
        al.switch(x, x > 0)
    with pytest.raises(al.ShapeError, match="one element"):
        al.cond(al.input("p", (None,)) > 0, lambda: x, lambda: x)
    with pytest.raises(al.ShapeError, match="not booleans"):
        al.switch(x, x.sum())


@both_compilers
def test_misuse_is_a_clear_error_in_a_program_too(optimize):
    p, q = al.input("p", (), bool), al.input("q", (), bool)
    first, second = al.switch(1.0, p)[1], al.switch(2.0, q)[1]
    program = al.Graph(al.merge(first, second)).compile(optimize=optimize)
    assert [program.predict(True, False), program.predict(False, True)] == [1, 2]
    for both in (False, True):
        with pytest.raises(al.GraphError, match=r"exactly one live input.*step"):
            program.predict(both, both)
    with pytest.raises(al.GraphError, match="dead"):
        al.Graph(first * 2).compile(optimize=optimize).predict(False)


def test_a_predicate_that_changed_never_gives_a_mixed_gradient():
    x, flag = al.parameter(2.0), al.tensor(True)
    y = al.cond(flag, lambda: x * 3, lambda: x * 5)
    flag.value = False
    y.backward()
    assert x.grad == 3
    with pytest.raises(al.GraphError, match="predicate has changed"):
        al.gradients(y, [x])
