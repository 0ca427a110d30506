import signal

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import optim
from tests.training.makers import RING, gan
from tests.training.programs import line, state_of

BATCHES = [(RING[:32], np.zeros(32)), (RING[32:], np.zeros(32))]  # no program needs the labels


def test_programs_step_in_turn_as_in_a_plain_loop():
    expected, programs = gan()
    steps = [(programs["critic"].step(x), programs["generator"].step()) for x, _ in BATCHES]
    both, programs = gan()
    history = al.Trainer(programs, BATCHES).fit(1)
    assert state_of(both) == state_of(expected)
    assert list(history) == ["train_critic_loss", "train_generator_loss"] and history.epochs == 1
    assert np.ravel(list(history.values())) == pytest.approx(np.mean(steps, 0))


def test_each_program_takes_its_feeds_by_name_or_else_from_the_front():
    w = al.parameter(1.0)
    losses = {
        "both": lambda x, y: (w * x * y).mean(),
        "named": lambda y: (w * y).mean(),
        "other": lambda z: (w * z).mean(),
    }
    programs = {name: al.compile(f, optimizer=optim.SGD([w], 0)) for name, f in losses.items()}
    data = np.full(4, 2.0), np.full(4, 3.0)
    history = al.Trainer(programs, data, data).fit(1)
    assert [values[0] for values in history.values()] == [6, 3, 2] * 2


def test_reset_restores_every_program():
    both, programs = gan()
    start, trainer = state_of(both), al.Trainer(programs, RING, batch_size=16)
    history, trained = trainer.fit(2), state_of(both)
    trainer.reset()
    assert state_of(both) == start and programs["generator"].optimizer.steps == 0
    assert trainer.fit(2) == history and state_of(both) == trained
    assert trainer.earlier_runs[0].settings == "lr 0.01/0.01, batch 16"


def test_an_error_names_its_program_and_training_goes_on_with_that_one():
    (a, first), (b, second) = line(), line(lr=1e308)
    trainer = al.Trainer({"first": first, "second": second}, (np.ones(4), np.full(4, 9)))
    for is_reset in (True, False):
        with pytest.raises(al.NumericalError, match="in the program 'second'"):
            trainer.fit(1)
        assert float(a) != 0.5 == float(b) and trainer.steps == 0
        if is_reset:
            trainer.reset()
            assert float(a) == 0.5
    second.optimizer.lr = 0.1
    trainer.fit(1)
    assert float(a) == float(b) and first.optimizer.steps == second.optimizer.steps == 1


def test_an_interrupt_between_two_programs_waits_for_the_whole_step():
    programs = gan()[1]
    trainer, step = al.Trainer(programs, RING), programs["critic"].step

    def interrupted(*batch):
        if trainer.steps == 3:
            signal.raise_signal(signal.SIGINT)
        return step(*batch)

    programs["critic"].step = interrupted
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(10**6)
    assert {program.optimizer.steps for program in programs.values()} == {trainer.steps}


def test_a_gan_has_no_accuracy_and_gets_no_warning():
    trainer = al.Trainer(gan()[1], RING, RING)
    for _ in range(8):
        assert not any("accuracy" in name for name in trainer.fit(1))
        assert not trainer.health.warning() and not trainer.health.has_stalled()


@pytest.mark.parametrize("length", [len, lambda x: x.shape[0]])
def test_a_generator_may_use_only_the_length_of_its_batch(length):
    (generator, critic), programs = gan()
    programs["generator"] = al.compile(
        lambda real: generator(al.random.normal(size=(length(real), 4))),
        lambda fake: -critic(fake).mean(),
        programs["generator"].optimizer,
    )
    trainer = al.Trainer(programs, RING, RING)
    assert np.isfinite(trainer.fit(2)["test_generator_loss"]).all()
    trainer.view.chooser.value = 1
    assert "does not depend on the data" in trainer.view.tabs.children[0].value


def test_a_trainer_for_any_of_the_weights_takes_over():
    programs = gan()[1]
    trainer = al.Trainer(programs, RING)
    al.Trainer(programs["generator"], ())
    assert not trainer.is_in_charge


def test_bad_programs_and_data_are_refused():
    program = line()[1]
    for programs, words in (
        ([program, program], "in a dict"),
        ({}, "in a dict"),
        ({1: program}, "must be a string"),
        ({"a": program, "b": program.graph.compile()}, "'b': training needs a program"),
    ):
        with pytest.raises(al.GraphError, match=words):
            al.Trainer(programs, ([1], [1]))
    with pytest.raises(al.ShapeError, match=r"a row for every sample, but they have \[2, 1\]"):
        al.Trainer({"a": program}, ([1, 2], [1]))
    with pytest.raises(al.GraphError, match=r"data of 'a': this call needs the feed\(s\) \['y'\]"):
        al.Trainer({"a": program}, ([1, 2],))
