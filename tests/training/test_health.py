import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests.training.programs import MAIN_JOB, blobs, classifier, line


def digits(lr):
    names = {}
    exec(MAIN_JOB, names)
    names["program"].optimizer.lr = lr
    return names["trainer"]


def test_a_network_whose_units_died_is_named_and_reset_clears_it():
    trainer = digits(lr=1)
    trainer.fit(3)
    assert "same answer" in trainer.health.warning() and "press Reset" in trainer.health.warning()
    trainer.reset()
    assert trainer.health.warning() == ""


def test_a_run_that_flails_at_chance_is_named():
    trainer = al.Playground(learning_rate=10).train(6).trainer
    assert "collapsed to chance" in trainer.health.warning()


def test_a_regression_that_grows_is_named_before_it_overflows():
    trainer = al.Trainer(line(lr=1.1)[1], ([1, -1], [1, -1]))
    trainer.fit(10)
    assert "collapsed to chance: its squared error is 9.58" in trainer.health.warning()


@pytest.mark.parametrize("lr", [1e-5, 0.01])
def test_a_slow_or_a_good_run_gets_no_warning(lr):
    trainer = digits(lr)
    for _ in range(4):
        assert trainer.health.warning() == ""
        trainer.fit(1)


@pytest.mark.parametrize("settings", [{}, {"data": "spiral"}, {"init": "huge"}], ids=str)
def test_a_plateau_gets_no_warning(settings):
    playground = al.Playground(**settings)
    assert not any(playground.train(1).trainer.health.warning() for _ in range(20))


def test_a_trainer_on_weights_that_overflowed_says_so():
    program, data = line(lr=10)[1], (np.ones(9), np.ones(9))
    with pytest.raises(al.NumericalError):
        al.Trainer(program, data).fit(1000)
    trainer = al.Trainer(program, data)
    assert "ruined" in trainer.health.warning() and "make the model again" in trainer.health.cure
    with pytest.warns(UserWarning, match="ruined"), pytest.raises(al.NumericalError):
        trainer.fit(1)


def test_a_trainer_on_weights_that_collapsed_says_so():
    first = digits(lr=10)
    first.fit(2)
    assert "ruined" in al.Trainer(first.program, first.train.feeds).health.warning()


def test_a_loss_of_ones_own_is_not_judged_as_a_squared_error():
    model, (x, y) = nn.Linear(1, 1), (al.input("x", (None, 1)), al.target("y", (None, 1)))
    model.weight.value = [[50]]
    graph = al.Graph(model(x), loss=al.relu(1 - y * model(x)).mean())
    program = graph.compile(optim.SGD(model.parameters(), 0.1))
    assert al.Trainer(program, ([[-1], [2]], [[-1], [1]])).health.warning() == ""


def test_large_weights_that_work_and_large_inputs_are_no_ruin():
    model, (X, y) = nn.Linear(1, 1), (al.input("x", (None, 1)), al.target("y", (None, 1)))
    model.weight.value = [[5000]]
    program = al.Graph(loss=al.mse_loss(model(X), y)).compile(optim.SGD(model.parameters(), 0.1))
    assert al.Trainer(program, ([[1], [2]], [[5000], [10_000]])).health.warning() == ""
    X, y = blobs()
    assert al.Trainer(classifier()[1], (1e4 * X, y)).health.warning() == ""
