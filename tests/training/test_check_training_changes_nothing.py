"""After `check_training`, however it ends, training goes on as if it had not been called."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.tracing.tracer import Tracer
from autograd_lab.training.checks import trials

X, LABELS = al.datasets.digits().train


class Stateful(nn.Module):
    def __init__(self):
        self.layers = nn.Sequential(
            nn.Linear(64, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 10)
        )
        self.level = al.tensor(np.float32(0))

    def forward(self, x):
        scores = self.layers(x) - self.level
        self.level = 0.9 * self.level + 0.1 * scores.mean().detach()
        return scores


class Counting(optim.SGD):
    """It keeps state in Python, and works through `.grad`."""

    calls = 0

    def step(self):
        self.calls += 1
        super().step()


def in_groups(weights, lr):
    return optim.Adam([{"params": weights[:2], "lr": lr / 2}, {"params": weights[2:]}], lr)


def in_mid_training(rule):
    al.seed(0)
    model = Stateful()
    program = al.compile(model, al.softmax_cross_entropy, rule(model.parameters(), lr=0.01))
    for _ in range(3):
        program.step(X[:32], LABELS[:32])
    program.backward(X[:32], LABELS[:32])
    model.layers[3].eval()
    return model, program


def present_and_future(model, program):
    optimizer, weights = program.optimizer, model.parameters()
    return {
        "state": {name: np.array(x) for name, x in model.state_dict().items()},
        "level": model.level.value,
        "grads": [weight.grad for weight in weights],
        "slots": [[x.value for x in optimizer.state(weight).values()] for weight in weights],
        "settings": (repr(optimizer), optimizer.steps),
        "modes": [module.training for _, module in model.named_modules()],
        "draw": al.random.normal(size=3).value,
        "losses": [program.step(X[:32], LABELS[:32]) for _ in range(5)],
    }


@pytest.mark.parametrize("rule", [optim.Adam, Counting, in_groups])
def test_a_check_leaves_no_mark(rule):
    expected = present_and_future(*in_mid_training(rule))
    model, program = in_mid_training(rule)
    report = al.check_training(program, (X, LABELS))
    assert {"Learning rate", "Fitting one batch"} <= set(report.passed)
    np.testing.assert_equal(present_and_future(model, program), expected)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
@pytest.mark.parametrize("run", [1, 2, 3])
def test_a_check_that_is_cut_short_leaves_no_mark(monkeypatch, error, run):
    expected = present_and_future(*in_mid_training(optim.Adam))
    model, program = in_mid_training(optim.Adam)
    train, runs = trials.Trials.train, []

    def train_and_fail(self, batches):
        runs.append(train(self, batches))
        if len(runs) == run:
            raise error
        return runs[-1]

    monkeypatch.setattr(trials.Trials, "train", train_and_fail)
    with pytest.raises(error):
        al.check_training(program, (X, LABELS))
    np.testing.assert_equal(present_and_future(model, program), expected)


def test_an_interrupt_while_the_model_is_traced_leaves_no_mark(monkeypatch):
    expected = present_and_future(*in_mid_training(optim.Adam))
    model, program = in_mid_training(optim.Adam)

    def interrupt(tracer):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Tracer, "undo", interrupt)
        al.check_training(program, (X, LABELS))
    np.testing.assert_equal(present_and_future(model, program), expected)


def test_trials_that_take_too_long_are_given_up(monkeypatch):
    monkeypatch.setattr(trials, "SECONDS", 0)
    report = al.check_training(in_mid_training(optim.Adam)[1], (X, LABELS))
    assert "would take over" in report.skipped["Learning rate"]
