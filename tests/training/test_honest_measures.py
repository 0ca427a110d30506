"""The Trainer's numbers mean what the loss means, and its pictures follow any traced model."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.training import Evaluator, Samples
from tests.compiler.test_own_code import ByCounter
from tests.support import same_state
from tests.tracing.test_course_models import VAE
from tests.tracing.test_meaning import centring, module
from tests.training.programs import blobs, classifier


def still(model, loss):
    w = al.parameter(1.0)
    return al.compile(lambda x: w * model(x), loss, optim.SGD([w], lr=0))


@pytest.mark.parametrize("count", [10, 3000])
def test_padding_that_the_loss_masks_is_no_answer(count):
    def masked(logits, y):
        losses, real = al.softmax_cross_entropy(logits, y, reduction="none"), y != 0
        focus = (1 - al.exp(-losses)) ** 2  # which is 0 for a perfect answer
        return (focus * losses * real).sum() / real.sum()

    y = np.tile([1, 2, 0, 0], (count, 1))
    X = 999 * np.eye(3)[np.tile([1, 2, 1, 1], (count, 1))]
    trainer = al.Trainer(still(lambda x: x, masked), (X, y), (X, y), batch_size=500)
    assert trainer.fit(1, progress=False)["test_accuracy"] == [1]
    assert trainer.evaluator.classify(trainer.test.spread(5))[1].tolist() == [1, 2] * 5


def weighted(logits, y):
    weights = al.where(y == 1, 70.0, 1.0)
    return (weights * al.softmax_cross_entropy(logits, y, reduction="none")).sum() / weights.sum()


@pytest.mark.parametrize(
    ("model", "loss", "is_chunked"),
    [
        (lambda x: x, weighted, True),
        (lambda x: x, lambda z, y: z.sum() / z.shape[0] + y.mean() ** 2, True),
        (lambda x: x, lambda z, y: z.sum() / len(y), False),
        (lambda x: x - x.mean(0), weighted, False),
        (lambda x: al.softmax(x, axis=0) * 999, weighted, False),
        (lambda x: x[::-1], weighted, False),
        (al.batch_norm, weighted, False),
    ],
)
def test_a_large_test_set_has_the_programs_loss_whatever_its_order(model, loss, is_chunked):
    y = np.int64(np.arange(4096) >= 4096 - 59)
    X = np.random.default_rng(0).normal(size=(4096, 2)) + [1, 0] * (1 + y[:, None])
    evaluator, samples = Evaluator(program := still(model, loss)), Samples(program, (X, y))
    assert evaluator.measure(samples)["loss"] == pytest.approx(program.loss(X, y), rel=1e-9)
    assert bool(evaluator.gauge(samples.feeds).totals) is is_chunked


@pytest.mark.parametrize("capped", [lambda x: al.minimum(x, 0.9), lambda x: x * (x > x.mean())])
def test_an_answer_counts_however_good_or_bad_it_is(capped):
    X, y = blobs(100, features=3)
    program = still(lambda x: x, lambda z, y: capped(al.softmax_cross_entropy(z, y, "none")).mean())
    accuracy = Evaluator(program).measure(Samples(program, (X, y)))["accuracy"]
    assert accuracy == (X.argmax(1) == y).mean()


def test_a_moving_average_that_only_training_updates():
    def forward(self, x):
        return centring(self, x) if self.training else x - self.mean

    model = nn.Sequential(module(forward, mean=al.tensor(np.zeros(2))), nn.Linear(2, 3))
    program = al.compile(model, al.softmax_cross_entropy, optim.SGD(model.parameters()))
    history = al.Trainer(program, blobs(), blobs()).fit(2, progress=False)
    assert history["test_loss"][-1] == pytest.approx(program.loss(*blobs()))


@pytest.mark.parametrize("penalty", [0, 1000])
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_the_same_data_has_the_same_train_and_test_loss(reduction, penalty):
    data = blobs(100, features=3)
    program = still(lambda x: x, lambda z, y: al.softmax_cross_entropy(z, y, reduction) + penalty)
    history = al.Trainer(program, data, data).fit(1, progress=False)
    assert history["train_loss"] == pytest.approx(history["test_loss"])
    assert history["test_loss"] == pytest.approx([program.loss(*data)])


@pytest.mark.parametrize("label", [3, -1, 0.5])
def test_a_bad_label_is_named_by_its_row(label):
    X, y = blobs(100, features=3)
    y = np.where(np.arange(100) == 77, label, y)
    with pytest.raises(ValueError, match=f"training data, row 77: the class label {label} is not"):
        al.Trainer(still(lambda x: x, al.softmax_cross_entropy), (X, y)).fit(1, progress=False)


def test_feeds_of_different_lengths_are_refused():
    X, y = blobs(100, features=3)
    with pytest.raises(al.ShapeError, match=r"'x': 100, 'target': 99"):
        al.Trainer(still(lambda x: x, al.softmax_cross_entropy), (X, y[:-1]))


def test_an_earlier_run_names_all_the_rates_that_made_it():
    trainer = al.Trainer(classifier()[1], blobs(), batch_size=8)
    for rates, words in [([0.1, 0.1, 1], "0.1 → 1"), (range(1, 8), "1 → 2 → … → 7")]:
        for rate in rates:
            trainer.optimizer.lr = rate / 1
            trainer.step()
        trainer.optimizer.lr = 0.5
        trainer.reset()
        assert trainer.earlier_runs[-1].settings == f"lr {words}, batch 8"


def test_reset_puts_back_the_state_of_the_model_and_of_a_students_optimizer():
    model = nn.Sequential(module(centring, mean=al.tensor(np.zeros(2))), nn.Linear(2, 3))
    program = al.compile(model, al.softmax_cross_entropy, ByCounter(model.parameters(), lr=0.1))
    start = model.state_dict()
    trainer = al.Trainer(program, blobs(), blobs(20), batch_size=8)
    assert same_state(model.state_dict(), start)  # its checks have only looked
    first = trainer.fit(2, progress=False)
    trainer.reset()
    assert same_state(model.state_dict(), start) and trainer.fit(2, progress=False) == first


def test_reset_puts_back_arrays_that_an_optimizer_keeps_by_itself():
    class Momentum(optim.Optimizer):
        def step(self):
            for p in self.parameters:
                self.velocities[p] += p.grad
                p.value = p.value - self.lr * self.velocities[p]

    model = nn.Linear(2, 3)
    optimizer = Momentum(model.parameters(), lr=0.01)
    optimizer.velocities = {p: np.zeros(p.shape) for p in model.parameters()}
    trainer = al.Trainer(al.compile(model, al.softmax_cross_entropy, optimizer), blobs())
    first = trainer.fit(2, progress=False)
    trainer.reset()
    assert trainer.fit(2, progress=False) == first
    optimizer.lr = 0.5
    trainer.reset()
    assert optimizer.lr == 0.5


def test_the_test_loss_follows_a_change_of_the_model():
    model, data = nn.Sequential(nn.Linear(2, 3), nn.LeakyReLU()), blobs()
    program = al.compile(model, al.softmax_cross_entropy, optim.SGD(model.parameters(), lr=0))
    trainer = al.Trainer(program, data, data)
    for slope in (0.1, 5):
        model[1].negative_slope = slope
        assert trainer.fit(1, progress=False)["test_loss"][-1] == pytest.approx(program.loss(*data))


@pytest.mark.parametrize("name", ["digits", "plane", "vae"])
def test_every_tab_draws_a_traced_program(name):
    X, y = blobs() if name == "plane" else (part[:100] for part in al.datasets.digits().train)
    model = VAE() if name == "vae" else nn.Sequential(nn.Linear(X.shape[1], 10), nn.ReLU())
    loss, data = (model.loss, (X, X)) if name == "vae" else (al.softmax_cross_entropy, (X, y))
    trainer = al.Trainer(al.compile(model, loss, optim.Adam(model.parameters())), data, data)
    trainer.fit(1, progress=False)
    pictures = {title: draw() for title, draw in trainer.view.pages.panels.items()}
    expected = {"digits": "mistakes first", "plane": "decision boundary", "vae": "and the output"}
    assert expected[name] in pictures["Predictions"] and "weight" in pictures["Layers"]
