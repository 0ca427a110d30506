"""Data that comes in batches, and transforms."""

import itertools

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests.training.makers import mlp, sequences, tagger
from tests.training.programs import blobs, classifier, line, state_of

X, Y = blobs()
BATCHES = [(X[i : i + 16], Y[i : i + 16]) for i in range(0, 50, 16)]


class Restarting:
    def __iter__(self):
        self.left = iter(BATCHES)
        return self

    def __next__(self):
        return next(self.left)


def data_loader(**options):
    torch = pytest.importorskip("torch")
    pairs = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    return torch.utils.data.DataLoader(pairs, batch_size=16, **options)


LOADERS = {
    "tuples": lambda: BATCHES,
    "lists": lambda: [list(batch) for batch in BATCHES],
    "dicts": lambda: [{"y": y, "x": x} for x, y in BATCHES],
    "tensors": lambda: [(al.tensor(x), al.tensor(y)) for x, y in BATCHES],
    "function": lambda: lambda: (batch for batch in BATCHES),
    "own class": Restarting,
    "torch": data_loader,
}


@pytest.mark.parametrize("form", LOADERS)
def test_a_loader_trains_as_a_plain_loop_does(form):
    expected, program = classifier()
    losses = [[program.step(*batch) for batch in BATCHES] for _ in range(2)]
    model, program = classifier()
    history = al.Trainer(program, LOADERS[form](), LOADERS[form]()).fit(2)
    assert state_of(model) == state_of(expected)
    assert history["train_loss"] == pytest.approx(np.average(losses, 1, [16, 16, 16, 2]))
    assert history["test_loss"][-1] == pytest.approx(program.loss(X, Y))
    assert history["test_accuracy"][-1] == np.mean(program.predict(X).argmax(1) == Y)


def test_batches_may_differ_in_length_and_each_token_counts_once():
    program, batches = tagger(lr=0), sequences((2, 9))
    history = al.Trainer(program, batches, batches).fit(1)
    joined = [np.concatenate(parts, axis=1) for parts in zip(*batches)]
    assert history["test_loss"] == [pytest.approx(program.loss(*joined))]
    assert al.Trainer(tagger(), batches, batches).fit(15)["test_accuracy"][-1] == 1


def test_two_batches_of_one_shape_are_not_taken_for_two_feeds():
    trainer = al.Trainer(tagger(), sequences((4, 4)))
    assert trainer.next_batch()["x"].shape == (6, 4)


def test_lists_of_rows_are_still_feeds():
    rows = list(np.ones((6, 2), np.float32))
    model = nn.Linear(2, 2)
    program = al.compile(model, al.mse_loss, optim.SGD(model.parameters(), 0.1))
    assert al.Trainer(program, [rows, rows]).train.count == 6
    alone = al.compile(lambda x: model(x).mean(), optimizer=program.optimizer)
    assert al.Trainer(alone, rows).train.count == 6
    assert al.Trainer(alone, [(X[:4],), (X[4:9],)]).next_batch()["x"].shape == (4, 2)


def test_a_summed_loss_is_that_of_the_whole_set():
    program = line(0, lambda p, y: al.mse_loss(p, y, "sum") + 7)[1]
    x = np.arange(10, dtype=np.float32)
    batches = [(x[:7], x[:7]), (x[7:], x[7:])]
    history = al.Trainer(program, batches, batches).fit(1)
    assert history["train_loss"] == history["test_loss"] == [pytest.approx(program.loss(x, x))]


def test_an_unknown_length_is_counted_in_steps_until_the_first_epoch_ends():
    trainer = al.Trainer(classifier()[1], lambda: iter(BATCHES))
    trainer.advance(steps=3)
    assert trainer.progress is None and trainer.curves["batch_loss"].points[-1][0] == 2
    trainer.step()
    assert trainer.epoch == 1 and trainer.curves["batch_loss"].points[-1][0] == 0.75
    trainer.step()
    assert trainer.progress == 16 / 50


def test_an_endless_loader_can_be_stepped():
    trainer = al.Trainer(classifier()[1], lambda: itertools.cycle(BATCHES))
    trainer.advance(steps=30)
    assert (trainer.steps, trainer.epoch) == (30, 0)


def same_generator(generator=(batch for batch in BATCHES)):
    return generator


@pytest.mark.parametrize("part", ["train", "test"])
@pytest.mark.parametrize(
    ("data", "words"),
    [
        ((batch for batch in BATCHES), "is a generator, which would be used up"),
        (zip([X], [Y]), "is a zip, which would be used up"),
        (same_generator, "the same iterator in every call"),
        (lambda: iter([]), "gave no batches"),
        (lambda: BATCHES[0], "must give all the batches"),
        (lambda: None, "must give all the batches"),
        ([(X, Y, Y)], "got 3 arrays"),
        ([(X, Y + 5)], "label"),
    ],
)
def test_a_bad_loader_is_refused_before_any_step(part, data, words):
    with pytest.raises(ValueError, match=words):
        al.Trainer(classifier()[1], **{"train": (X, Y), part: data})


def test_a_torch_data_set_or_iterator_is_refused():
    for data, words in ((data_loader().dataset, "DataLoader"), (iter(data_loader()), "used up")):
        with pytest.raises(al.GraphError, match=words):
            al.Trainer(classifier()[1], data)


def test_after_an_error_in_the_loader_no_batch_is_lost_or_repeated():
    failures = []

    def flaky():
        yield from BATCHES[:2]
        if failures:
            raise failures.pop()
        yield from BATCHES[2:]

    expected, program = classifier()
    al.Trainer(program, BATCHES).fit(1)
    model, program = classifier()
    trainer = al.Trainer(program, flaky)
    failures.append(OSError("no such file"))
    with pytest.raises(OSError):
        trainer.fit(1)
    assert (trainer.steps, trainer.epoch) == (2, 0)
    trainer.fit(1)
    assert state_of(model) == state_of(expected)


def jitter(x, y):
    x += np.random.normal(size=x.shape)  # in place
    return al.random.normal(x, 0.1), y


@pytest.mark.parametrize(
    "train", [lambda: (X, Y), lambda: BATCHES, lambda: data_loader(shuffle=True)]
)
def test_reset_repeats_a_random_run_and_looking_changes_nothing(train):
    (model, program), before = classifier(), X.copy()
    trainer = al.Trainer(program, train(), batch_size=16, transform=jitter)
    trainer.fit(2)
    trained = state_of(model)
    trainer.reset()
    seen, step = [], program.step
    program.step = lambda x, y: seen.append(x) or step(x, y)
    for _ in range(8):
        announced = trainer.next_batch()["x"]
        trainer.step()
        assert np.allclose(announced, seen[-1])
    assert state_of(model) == trained and np.array_equal(X, before)


def test_the_transform_makes_the_training_batches_and_spares_the_test_set():
    data = np.ones(4), np.ones(4)
    history = al.Trainer(line(lr=0)[1], data, data, transform=lambda x, y: (x, y + 2)).fit(1)
    assert history == {"train_loss": [2.5**2], "test_loss": [0.5**2]}


def test_a_transform_may_make_more_feeds_than_it_gets():
    model = mlp(2, 2)
    program = al.compile(model, al.mse_loss, optim.Adam(model.parameters(), 0.05))
    losses = al.Trainer(program, X, transform=lambda x: (x, -x)).fit(30)["train_loss"]
    assert losses[-1] < 0.05 * losses[0]


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (lambda x, y: None, "returned None"),
        (lambda x, y: x, "after the transform"),
        (3, "function"),
    ],
)
def test_a_bad_transform_is_refused_before_any_step(transform, words):
    with pytest.raises((ValueError, TypeError), match=words):
        al.Trainer(classifier()[1], (X, Y), transform=transform)
