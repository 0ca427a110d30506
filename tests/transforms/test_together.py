"""The transforms with trees, modules, branches and the checkers."""

import copy
import functools
import pickle
import threading
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import close

Pair = namedtuple("Pair", "a b")
X = np.array([[0.5, 1.0], [0.2, -0.3]])
WRAPPERS = {
    "checkpoint": al.checkpoint,
    "vmap": al.vmap,
    "scan": lambda f: lambda xs: al.scan(lambda _, x: (None, f(x)), None, xs)[1],
    "nested": lambda f: al.checkpoint(al.vmap(lambda x: al.cond(x[1] > 0, f, al.sin, x))),
}
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


def test_tangents_go_with_their_primals_by_key():
    def f(p):
        return 10 * p["a"] + p["b"]

    assert al.jvp(f, ({"a": 1.0, "b": 2.0},), ({"b": 0.0, "a": 1.0},))[1] == 10
    assert al.jvp(lambda p: p[0] * p[1], ([np.array(2.0), np.array(3.0)],), ([1.0, 0.0],))[1] == 3
    with pytest.raises(al.GraphError, match=r"arranged alike.*'b'.*'c'"):
        al.jvp(f, ({"a": 1.0, "b": 2.0},), ({"a": 0.0, "c": 1.0},))


def test_derivatives_take_named_tuples_dicts_and_numpy_integers():
    assert al.grad(lambda p: p.a * p.b)(Pair(1.0, 2.0)) == Pair(2, 1)
    assert al.grad(al.multiply, np.int64(1))(2.0, 3.0) == 2
    second = al.hessian(lambda p: p["a"] ** 2 * p["b"])({"a": 1.0, "b": 3.0})
    assert second == {"a": {"a": 6, "b": 2}, "b": {"a": 2, "b": 0}}
    assert al.jacobian(lambda x: (x**2, {"c": 3 * x}))(2.0) == (4, {"c": 3})


def test_cond_takes_and_returns_trees():
    w = al.parameter([1.0, 2.0])
    result = al.cond(
        w[0] > 0,
        lambda p, _: (Pair(p["w"] * p["pair"].a, p["pair"].b), None),
        lambda p, _: (Pair(p["w"], 0), None),
        {"w": w, "pair": Pair(2 * w, 7)},
        None,
    )
    assert result[0].a.tolist() == [2, 8] and result[0].b.dtype == int and result[1] is None
    assert al.gradients(result[0].a.sum(), w).tolist() == [4, 8]
    for rows in (list(X), tuple(X)):
        assert al.cond(True, al.sum, al.max, rows).item() == X.sum()


@pytest.mark.parametrize("taken", [True, False])
def test_a_jacobian_works_inside_a_branch(taken):
    def curvature(flag, x):
        return al.cond(flag, al.hessian(lambda v: al.sin(v).sum()), lambda v: np.eye(2), x)

    expected = np.diag(-np.sin(X[0])) if taken else np.eye(2)
    close(curvature(taken, al.tensor(X[0])).value, expected)
    close(al.compile(curvature).predict(taken, X[0]), expected)


class Holder(nn.Module):
    def __init__(self, transform):
        self.layer = nn.Linear(2, 2)
        self.wrapped = transform(self.layer)

    def forward(self, x):
        return self.wrapped(x)


@pytest.mark.parametrize("transform", [al.checkpoint, al.vmap, al.jacobian])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_model_transforms_its_own_layer(transform, duplicate):
    model, x = Holder(transform), al.tensor(X)
    twin = duplicate(model)
    for weight in twin.parameters():
        weight.value = np.zeros(weight.shape)
    assert not twin(x).value.any() and model(x).value.any()


@pytest.mark.parametrize("transform", [al.checkpoint, al.vmap])
def test_a_transformed_module_compiles_and_a_method_can_be_transformed(transform):
    layer = nn.Linear(2, 2)
    close(al.compile(transform(layer)).predict(X), layer(X).value, 1e-6)

    class Scale(nn.Module):
        @al.checkpoint
        def forward(self, x):
            return 2 * x

    close(al.compile(transform(Scale())).predict(X), 2 * X)


class Stateful(nn.Module):
    def __init__(self, in_list):
        self.w, self.h = al.parameter(0.5), al.tensor(np.ones(2))
        self.in_list, self.hs = in_list, [al.tensor(np.ones(2))]

    def forward(self, x):
        if self.in_list:
            self.hs[0] = self.hs[0] * self.w + x.sum()
            return self.hs[0]
        self.h = self.h * self.w + x.sum()
        return self.h


@every_wrapper
@pytest.mark.parametrize("in_list", [False, True])
def test_state_whose_gradient_would_be_cut_is_refused(wrap, in_list):
    model = Stateful(in_list)
    for run in (wrap(model), al.compile(lambda x: wrap(model)(x)).predict):
        with pytest.raises(al.GraphError, match=r"cannot be assigned|changes .*hs|Return it"):
            run(X)
    assert model.h.tolist() == model.hs[0].tolist() == [1, 1]


@every_wrapper
@pytest.mark.parametrize("backward", [lambda g, y, x: g * x * (1 - x), lambda g, y, x: g.sum()])
def test_gradcheck_finds_the_op_at_fault_inside(wrap, backward):
    squash = al.custom_op(lambda x: 1 / (1 + np.exp(-x)), backward, "squash")

    def f(x):
        return al.sin(squash(x))

    report = al.gradcheck(wrap(f), X)
    assert (report.op, report.mistake) == ("squash", al.gradcheck(f, X[0]).mistake)


def test_gradcheck_takes_a_scans_results_as_they_are():
    assert al.gradcheck(lambda xs: al.scan(lambda c, x: (c * x, None), np.ones(2), xs), X)


def test_check_gradient_says_why_it_cannot_follow_a_weight():
    w = al.parameter(X)
    loss = al.checkpoint(lambda: al.tanh(np.ones(2) @ w).sum())()
    loss.backward()
    assert al.check_gradient(w, w.grad)
    assert "inside a scan or a checkpoint" in al.check_gradient(w, np.ones((2, 2))).notes[0]


@pytest.mark.parametrize("by_hand", [False, True])
def test_check_training_looks_inside_a_checkpoint(by_hand):
    al.seed(0)
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    model[0].bias.value = model[0].bias.value - 50
    optimizer, data = optim.Adam(model.parameters()), al.datasets.digits().train
    program = al.compile(al.checkpoint(model), al.softmax_cross_entropy, optimizer)
    if by_hand:
        logits, y = al.checkpoint(model)(al.input("x", (None, 64))), al.target("y", (None,), int)
        program = al.Graph(logits, al.softmax_cross_entropy(logits, y)).compile(optimizer)
    assert "dead units" in [str(each.name) for each in al.check_training(program, data).findings]
    program.loss(*data)
    assert program.graph.nodes_of_type("checkpoint")


@pytest.mark.parametrize(
    "wrap", [al.checkpoint, al.vmap, WRAPPERS["scan"], lambda f: al.compile(f).predict]
)
def test_a_constant_that_is_cached_on_first_use_keeps_its_numbers(wrap):
    @functools.lru_cache
    def offsets(n):
        return al.sin(al.arange(n, dtype=float))

    def f(x):
        return x + 2 * offsets(2)

    for _ in range(2):
        close(wrap(f)(abs(X)), abs(X) + 2 * np.sin([0, 1]))
    close(offsets(2).value, np.sin([0, 1]))


@every_wrapper
def test_a_dropout_layer_may_be_made_inside(wrap):
    al.seed(0)
    assert set(wrap(lambda x: nn.Dropout(0.5)(x))(np.ones((2, 50))).value.flat) == {0, 2}


def test_a_branch_under_vmap_may_hold_batch_norm_only_if_it_evaluates():
    norm, xs = nn.BatchNorm1d(2).astype(float), np.stack([X, -X])

    def f(x):
        return al.cond(x.sum() > 0, norm, al.sin, x)

    with pytest.raises(al.GraphError, match="cannot change any state"):
        al.vmap(f)(xs)
    predicted = al.compile(al.vmap(f)).predict(xs)
    norm.eval()
    for result in (predicted, al.vmap(f)(xs).value):
        close(result, [f(al.tensor(x)).value for x in xs])


def test_under_vmap_a_merge_still_needs_exactly_one_live_input():
    def f(x):
        return al.merge(al.switch(x, x < 1)[1], al.switch(2 * x, (x > 2) | (x < -5))[1])

    assert al.vmap(f)([0.5, 3.0]).tolist() == [0.5, 6]
    for xs, count in ([0.5, 1.5], "none"), ([-9.0, 3.0], "2"), ([-9.0, 1.5], "none"):
        with pytest.raises(al.GraphError, match=f"but {count} of its 2"):
            al.vmap(f)(xs)


def test_nothing_behind_stop_gradient_is_blamed_for_a_missing_gradient():
    assert al.grad(lambda x: al.stop_gradient((x > 0) * 2.0))(1.0) == 0


@every_wrapper
@pytest.mark.parametrize("of_row", [True, False])
def test_a_mode_that_the_function_sets_for_a_moment_holds_for_that_call(wrap, of_row):
    drop, ones = nn.Dropout(0.5), al.tensor(np.ones(50))

    def f(x):
        y = drop.eval()(x if of_row else ones)
        drop.train()
        return y * x

    assert (wrap(f)(np.ones((2, 50))).value == 1).all()


def test_vmap_may_read_a_model_that_another_thread_trains():
    w = al.parameter(0.0)
    program = al.compile(lambda: 1 * w, optimizer=optim.SGD([w], lr=1))
    program.step()

    def f(x):
        (thread := threading.Thread(target=program.step)).start()
        thread.join()
        return w * x

    al.vmap(f)([1.0])
    assert w.item() == -program.optimizer.steps < -1


@pytest.mark.parametrize(
    ("f", "cure"),
    [
        (lambda x: al.tanh(al.sqrt(x)), "slope at 0 is infinite"),
        (lambda x: al.tanh(al.where(x > 0, al.sqrt(x), 0.0)), "al.where computes both sides"),
        (lambda x: al.tanh(al.where(x > -1, al.sqrt(x), -np.inf)), "slope at 0 is infinite"),
    ],
)
@pytest.mark.parametrize(
    "wrap",
    [
        al.checkpoint,
        al.vmap,
        lambda f: lambda xs: al.scan(lambda c, x: (f(c + x), None), 0.0, xs)[0],
        lambda f: lambda xs: al.scan(al.checkpoint(lambda c, x: (f(c + x), None)), 0.0, xs)[0],
    ],
)
def test_the_cure_for_a_gradient_that_is_not_finite_suits_the_forward_op(wrap, f, cure):
    w = al.parameter(np.zeros(3))
    program = al.compile(lambda x: wrap(f)(w * x).sum(), optimizer=al.optim.SGD([w]))
    with pytest.raises(al.NumericalError, match=cure):
        program.step(np.ones(3))


def test_the_gradient_of_a_checkpoint_points_to_the_recomputed_steps():
    w = al.parameter(np.ones((3, 3)), "w")
    y = al.checkpoint(lambda x: al.tanh(al.sqrt(x @ w[[0, 0, 2]])))(np.ones((2, 3)))
    schedule = al.Graph(loss=y.sum()).compile().schedule("backward")
    pairs = {(step.op, schedule[step.origin - 1].op) for step in schedule if step.origin}
    assert pairs >= {("square", "tanh"), ("divide", "sqrt"), ("matmul", "matmul")}
    assert not {("sqrt", "tanh"), ("matmul", "tanh"), ("scatter", "tanh")} & pairs


@pytest.mark.parametrize("source", [lambda x: x, al.sin])
@pytest.mark.parametrize(
    "wrap",
    [
        al.checkpoint,
        lambda f: lambda x: al.scan(lambda c, row: (c + f(row), None), 0.0, x[None])[0],
    ],
)
def test_the_gradient_of_many_slices_takes_no_whole_array_for_each(wrap, source):
    def recur(x):
        return functools.reduce(lambda h, row: al.tanh(h + row), source(x), 0.0).sum()

    x = al.parameter(np.full((100, 1000), 0.01))
    tracemalloc.start()
    wrap(recur)(x).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * x.value.nbytes  # an array for each slice and for each sum would be 200
    close(x.grad, al.grad(recur)(x.value))
