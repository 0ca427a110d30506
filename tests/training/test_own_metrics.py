import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests.training.makers import DIGITS, sequences, tagger, vae
from tests.training.programs import blobs, classifier


def accuracy(output, y):
    return np.mean(output.argmax(-1) == y)


@pytest.mark.parametrize("count", [30, 2500])
@pytest.mark.parametrize("is_loader", [False, True])
def test_a_metric_gets_the_whole_test_set(count, is_loader):
    X, y = blobs(count)
    test = [(X[:9], y[:9]), (X[9:], y[9:])] if is_loader else (X, y)
    metrics = {"spoiler": lambda _, y: y.fill(0) or 0, "own": accuracy, "rows": lambda p, _: len(p)}
    history = al.Trainer(classifier()[1], blobs(), test, metrics=metrics).fit(2)
    assert history["test_own"] == history["test_accuracy"] and history["test_rows"] == [count] * 2


def test_sequences_of_different_lengths_come_as_a_row_for_each_position():
    metrics = {"own": accuracy, "rows": lambda p, _: len(p)}
    history = al.Trainer(tagger(), sequences(), sequences(), metrics=metrics).fit(1)
    assert history["test_own"] == history["test_accuracy"] and history["test_rows"] == [72]


def test_an_output_keeps_its_tuple_and_measuring_draws_no_random_number():
    def losses(**options):
        return al.Trainer(vae(), DIGITS, [(DIGITS[:5],), (DIGITS[5:],)], **options).fit(2)

    history = losses(metrics={"codes": lambda output, x: output[1].size})
    assert history.pop("test_codes") == [2 * len(DIGITS)] * 2 and history == losses()


def test_measuring_leaves_the_models_state():
    class Counter(nn.Module):
        def __init__(self):
            self.w, self.calls = al.parameter(1.0), al.tensor(0.0)

        def forward(self, x):
            self.calls = self.calls + 1
            return self.w * x

    model, data = Counter(), (np.ones(4), np.ones(4))
    program = al.compile(model, al.mse_loss, optim.SGD([model.w], 0.1))
    al.Trainer(program, data, data, metrics={"mean": lambda p, y: p.mean()}).fit(3)
    assert float(model.calls) == 3


def test_bad_metrics_are_refused():
    for test, metrics, words in (
        (blobs(), [accuracy], "must be a dict"),
        (blobs(), {"f1": 0.5}, "must be a dict"),
        (blobs(), {"loss": accuracy}, "already has 'test_loss'"),
        (None, {"own": accuracy}, "on the test set"),
    ):
        with pytest.raises((TypeError, ValueError), match=words):
            al.Trainer(classifier()[1], blobs(), test, metrics=metrics)


@pytest.mark.parametrize("bad", [lambda p, y: p, lambda p, y: None, lambda p: 0])
def test_a_metric_that_fails_is_named_and_the_epoch_is_not_lost(bad):
    trainer = al.Trainer(classifier()[1], blobs(), blobs(), metrics={"own": bad})
    with pytest.raises(TypeError, match="metric 'own'"):
        trainer.fit(1)
    trainer.metrics["own"] = accuracy
    assert [len(values) for values in trainer.fit(1).values()] == [1] * 4 and trainer.steps == 2
