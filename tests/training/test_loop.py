import numpy as np
import pandas as pd
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.core.randomness import generator
from autograd_lab.training import Loop
from tests.training.programs import blobs, classifier, line, state_of, stateful_trainer


def recorded_batches(loop):
    """The first feed of each step that the loop takes from now on."""
    batches, step = [], loop.program.step
    loop.program.step = lambda *feeds: batches.append(feeds[0].tolist()) or step(*feeds)
    return batches


def counting(count, batch_size):
    return Loop(line(lr=0)[1], (np.arange(count), np.arange(count)), batch_size=batch_size)


def test_it_gives_the_weights_and_losses_of_a_hand_written_loop():
    X, y = blobs()
    by_hand, program = classifier()
    means = []
    for _ in range(3):
        parts = np.split(generator.permutation(50), [16, 32, 48])
        losses = [program.step(X[rows], y[rows]) for rows in parts]
        means.append(np.average(losses, weights=[16, 16, 16, 2]))
    model, program = classifier()
    loop = Loop(program, (X, y), batch_size=16)
    loop.advance(epochs=3)
    assert state_of(model) == state_of(by_hand)
    assert loop.history == {"train_loss": pytest.approx(means)}


def test_each_epoch_uses_every_sample_once_in_a_new_order():
    loop = counting(21, batch_size=5)
    batches = recorded_batches(loop)
    loop.advance(epochs=2)
    assert [len(batch) for batch in batches] == [5, 5, 5, 5, 1] * 2
    first, second = np.concatenate(batches).reshape(2, 21).tolist()
    assert sorted(first) == sorted(second) == list(range(21)) != first != second


def test_a_set_that_is_gathered_in_several_parts_is_still_used_once():
    loop = counting(150_000, batch_size=4096)
    batches = recorded_batches(loop)
    loop.advance(epochs=1)
    assert np.array_equal(np.sort(np.concatenate(batches)), np.arange(150_000))


def test_the_batch_size_can_change_in_mid_epoch():
    loop = counting(20, batch_size=4)
    batches = recorded_batches(loop)
    loop.advance(steps=2)
    loop.batch_size = 7
    loop.advance(epochs=1)
    assert [len(batch) for batch in batches] == [4, 4, 7, 5]
    assert sorted(np.concatenate(batches)) == list(range(20))


def test_where_the_loop_stops_makes_no_difference():
    whole_model, whole = stateful_trainer()
    whole.advance(epochs=3)
    model, pieces = stateful_trainer()
    pieces.advance(steps=3)
    while pieces.advance(epochs=3 - pieces.epoch, seconds=0):
        pieces.next_batch()
    assert state_of(model) == state_of(whole_model)
    for name, values in whole.history.items():
        assert pieces.history[name] == pytest.approx(values)


def test_next_batch_is_what_the_next_step_takes():
    loop = counting(7, batch_size=3)
    batches = recorded_batches(loop)
    for _ in range(7):
        announced = loop.next_batch()["x"].tolist()
        loop.advance(steps=1)
        assert batches[-1] == announced


def test_under_batch_norm_a_last_lone_sample_joins_the_batch_before():
    loop = Loop(classifier(nn.BatchNorm1d(8))[1], blobs(17), blobs(1), batch_size=8)
    batches = recorded_batches(loop)
    loop.advance(epochs=1)
    assert [len(batch) for batch in batches] == [8, 9]


def test_reset_restores_weights_statistics_moments_and_the_random_stream():
    model, trainer = stateful_trainer()
    start = state_of(model)
    trainer.advance(steps=17)
    trained, history = state_of(model), trainer.history
    trainer.reset()
    assert state_of(model) == start != trained
    assert (trainer.steps, trainer.epoch, trainer.optimizer.steps) == (0, 0, 0)
    trainer.advance(steps=17)
    assert (state_of(model), trainer.history) == (trained, history)


def test_reset_keeps_what_the_user_has_set():
    x, w, rate = al.input("x", (None,)), al.parameter(1.0), al.tensor(0.1)
    program = al.Graph(loss=(w * x).mean() + rate * w * w).compile(optim.SGD([w], lr=0.1))
    loop = Loop(program, np.ones(4))
    w.value = 3.0  # as when a checkpoint is loaded
    loop.advance(epochs=1)
    rate.value, loop.optimizer.lr = 0.5, 0.2
    loop.reset()
    assert (float(w), float(rate), loop.optimizer.lr) == (3.0, 0.5, 0.2)
    assert loop.earlier_runs[0].settings == "lr 0.1, batch 32"


def test_only_the_last_few_runs_are_kept():
    loop = counting(8, batch_size=1)
    for size in range(1, 9):
        loop.batch_size = size
        loop.advance(epochs=1)
        loop.reset()
        loop.reset()
    assert [run.settings for run in loop.earlier_runs] == [f"lr 0, batch {n}" for n in range(4, 9)]


def test_divergence_leaves_finite_weights_and_a_true_count():
    w, program = line(lr=1e6)
    loop = Loop(program, (np.ones(500), np.ones(500)), batch_size=2)
    with pytest.raises(al.NumericalError):
        loop.advance(epochs=1)
    assert np.isfinite(w.value)
    assert 0 < loop.steps == loop.optimizer.steps == loop.position / 2


@pytest.mark.parametrize(
    "form",
    [
        lambda X, y: {"y": y, "x": X},
        lambda X, y: [X.tolist(), y.tolist()],
        lambda X, y: (pd.DataFrame(X, index=range(50, 0, -1)), pd.Series(y)),
        lambda X, y: (X.astype(float), y.astype(np.uint8)),
    ],
)
def test_data_comes_in_the_usual_forms(form):
    histories = []
    for data in (blobs(), form(*blobs())):
        loop = Loop(classifier()[1], data, data)
        loop.advance(epochs=2)
        histories.append(loop.history)
    assert histories[0] == histories[1]


def test_changing_the_arrays_afterwards_changes_nothing():
    X, y = np.ones(4, np.float32), np.ones(4, np.float32)
    loop = Loop(line(lr=0)[1], (X, y))
    X[:] = np.nan
    loop.advance(epochs=1)
    assert loop.history["train_loss"] == [0.25]


@pytest.mark.parametrize(
    ("shapes", "sizes", "expected"),
    [
        ([(None, 2), (2,)], [(5, 2), (2,)], [[(3, 2), (2,)], [(2, 2), (2,)]]),
        ([(None,), ()], [(5,), ()], [[(3,), ()], [(2,), ()]]),
        ([(2, None), (None,)], [(2, 5), (5,)], [[(2, 3), (3,)], [(2, 2), (2,)]]),
        ([("B", "T"), ("B",)], [(5, 4), (5,)], [[(3, 4), (3,)], [(2, 4), (2,)]]),
        ([(None,), ("edge",)], [(5,), (7,)], [[(3,), (7,)], [(2,), (7,)]]),
        ([("inside",), ("edge",)], [(5,), (7,)], [[(5,), (7,)]]),
        ([("n", "n"), ("n", 2)], [(5, 5), (5, 2)], [[(5, 5), (5, 2)]]),
        ([(4, 2), (4,)], [(4, 2), (4,)], [[(4, 2), (4,)]]),
    ],
)
def test_only_the_axis_that_counts_samples_is_cut(shapes, sizes, expected):
    a, b, w = al.input("a", shapes[0]), al.input("b", shapes[1]), al.parameter(1.0)
    program = al.Graph(loss=w * (a.mean() + b.mean())).compile(optim.SGD([w], lr=0.5))
    seen, step = [], program.step
    program.step = lambda *feeds: seen.append([x.shape for x in feeds]) or step(*feeds)
    data = tuple(np.ones(size) for size in sizes)
    loop = Loop(program, data, data, batch_size=3)
    loop.advance(epochs=1)
    assert seen == expected
    assert loop.history["test_loss"] == [2 * (1 - len(expected))]


def test_a_loss_with_no_feeds_takes_one_step_an_epoch():
    w = al.parameter(8.0)
    loop = Loop(al.Graph(loss=w * w).compile(optim.SGD([w], lr=0.25)), ())
    loop.advance(epochs=3)
    assert float(w) == 1


def spoiled(feed, value):
    data = [array.astype(float) for array in blobs()]
    data[feed][37] = value
    return tuple(data)


@pytest.mark.parametrize("part", ["train", "test"])
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (spoiled(0, np.nan), "data: feed 'x' holds 2 NaN"),
        (spoiled(0, np.inf), "data: feed 'x' holds an infinity"),
        (spoiled(1, 3), "label"),
        (spoiled(1, -1), "label"),
        (spoiled(1, 0.5), "'y'"),
        ((blobs()[0], blobs(49)[1]), "batch is 49"),
        (blobs(features=3), r"has shape \(50, 3\)"),
        (blobs(0), "empty"),
        (blobs()[:1], r"needs the feed\(s\) \['y'\]"),
        ({"X": blobs()[0], "y": blobs()[1]}, "no feed named 'X'"),
        (al.datasets.moons(), "data.train"),
    ],
)
def test_bad_data_is_refused_before_any_step(part, data, words):
    with pytest.raises(ValueError, match=words):
        Loop(classifier()[1], **{"train": blobs(), part: data})


@pytest.mark.parametrize("size", [0, -1, 2.5, "8", None, True])
def test_a_bad_batch_size_is_refused(size):
    with pytest.raises(ValueError, match="batch_size must be a whole number"):
        Loop(classifier()[1], blobs(), batch_size=size)


def test_a_program_without_an_optimizer_is_refused():
    model, program = classifier()
    for wrong in (model, program.graph, program.graph.compile()):
        with pytest.raises(al.GraphError, match="a program with an optimizer"):
            Loop(wrong, blobs())
