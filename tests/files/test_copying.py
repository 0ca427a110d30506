"""Models travel by deepcopy and pickle, so sweeps need no code of ours."""

import copy
import pickle

import joblib
import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import optim
from tests.files.training_run import Run, make_model
from tests.support import batch, classifier, close, same_state

both_ways = pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)


@both_ways
def test_a_tensor_keeps_its_long_history(clone):
    y = x = al.parameter([1.0, 2.0], "x")
    for _ in range(2000):
        y = y + x
    x2, y2 = clone((x, y.sum()))
    y2.backward()
    assert (x2.name, x2.grad.tolist(), x.grad) == ("x", [2001, 2001], None)


@both_ways
def test_a_copy_never_hands_out_an_array_that_can_be_changed(clone):
    assert not clone(al.parameter([1.0])).value.flags.writeable


@both_ways
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_a_copy_of_a_run_trains_alike_and_apart(clone, mode):
    run = Run(mode, "adam").train(2)
    other, before = clone(run), run.model.state_dict()
    al.seed(5)
    other.train(3)
    assert same_state(run.model.state_dict(), before)
    al.seed(5)
    assert same_state(run.train(3).model.state_dict(), other.model.state_dict())
    assert not same_state(other.model.state_dict(), before)


@both_ways
def test_a_copy_of_a_graph_with_branches_computes_and_saves_alike(clone, tmp_path):
    x = al.input("x", (None, 4))
    graph = al.Graph(al.cond(x.sum() > 0, make_model(), make_model(), x))
    other = clone(graph)
    al.save(tmp_path / "file", graph)
    al.load(tmp_path / "file", other)
    for X in (np.ones((2, 4)), -np.ones((2, 4))):
        close(other.compile().predict(X), graph.compile().predict(X), 0)


def test_a_sweep_under_joblib_equals_a_loop():
    def train(model, lr):
        al.seed(0)
        model = copy.deepcopy(model)
        program = classifier(model, 4, optim.SGD(model.parameters(), lr))
        for _ in range(3):
            program.step(*batch())
        return model

    model, rates = make_model(), [0.01, 0.1, 0.5]
    swept = joblib.Parallel(n_jobs=2)(joblib.delayed(train)(model, lr) for lr in rates)
    for lr, result in zip(rates, swept, strict=True):
        assert same_state(result.state_dict(), train(model, lr).state_dict())
    assert not same_state(swept[0].state_dict(), swept[1].state_dict())
