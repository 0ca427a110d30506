import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.core.randomness import generator
from tests.training.programs import blobs, classifier, line, state_of, stateful_trainer
from tests.widgets.page import frame, press_run, until_paused


def test_the_widget_and_fit_give_the_same_weights():
    expected, trainer = stateful_trainer()
    trainer.fit(6)

    model, trainer = stateful_trainer(callback=lambda history: history.epochs == 6)
    view = trainer.view
    for tab in range(4):  # looking draws no random number and moves no statistic
        view.tabs.selected_index = tab
        view.buttons["Step"].click()
        view.buttons["Inspect"].click()
    assert trainer.steps == 4
    view.buttons["Epoch"].click()
    until_paused(view.live)
    assert (trainer.epoch, trainer.position) == (1, 0)
    press_run(view.live)
    until_paused(view.live)
    assert view.live.error is None and state_of(model) == state_of(expected)


def test_quick_clicks_on_epoch_each_count():
    trainer = stateful_trainer()[1]
    for _ in range(3):
        trainer.view.buttons["Epoch"].click()
    until_paused(trainer.view.live)
    assert trainer.epoch == 3


def test_sliders_act_while_it_runs_and_fit_takes_over():
    trainer = stateful_trainer()[1]
    view = trainer.view
    press_run(view.live)
    frame(view.live)
    view.sliders.rate.slider.value, view.sliders.size.slider.value = 0.002, 16
    assert (trainer.optimizer.lr, trainer.batch_size) == (0.002, 16) and view.live.running
    trainer.fit(1)
    assert not view.live.running


@pytest.mark.parametrize("use", ["make", "step", "fit", "reset", "run"])
def test_a_run_pauses_when_another_trainer_takes_its_model(use):
    model, trainer = stateful_trainer()
    other = al.Trainer(trainer.program, blobs())
    unrelated = stateful_trainer()[1]
    press_run(trainer.view.live)
    unrelated.step()
    frame(trainer.view.live)
    assert trainer.view.live.running and trainer.steps
    last_layer = trainer.program.graph.compile(al.optim.SGD(model[-1].parameters(), lr=0.1))
    {
        "make": lambda: al.Trainer(last_layer, blobs()),
        "step": other.step,
        "fit": lambda: other.fit(1),
        "reset": other.reset,
        "run": lambda: press_run(other.view.live),
    }[use]()
    before = state_of(model)
    frame(trainer.view.live)
    assert state_of(model) == before and not trainer.view.live.running
    assert "another trainer" in trainer.view.warning.value


def test_the_first_frame_of_a_run_draws_the_open_tab():
    view = stateful_trainer()[1].view
    view.live.show()
    before = view.tabs.children[0].value
    press_run(view.live)
    frame(view.live)
    assert view.tabs.children[0].value != before


def test_sliders_follow_code_and_never_round_its_values():
    trainer = stateful_trainer()[1]
    sliders = trainer.view.sliders
    for lr, size in ((0.0123, 7), (0.0, 5000), (40.0, 2)):
        trainer.optimizer.lr, trainer.batch_size = lr, size
        trainer.view.live.show()
        assert (sliders.rate.slider.value, sliders.size.slider.value) == (lr, size)
        assert (trainer.optimizer.lr, trainer.batch_size) == (lr, size)


def test_a_schedule_keeps_the_learning_rate_from_the_slider():
    trainer = al.Trainer(classifier(lr=lambda step: 0.1 / (1 + step))[1], blobs())
    trainer.view.buttons["Step"].click()
    trainer.view.buttons["Reset"].click()
    assert trainer.view.sliders.rate.slider.disabled and callable(trainer.optimizer.lr)
    assert "scheduled lr" in trainer.view.curves.value


def grouped(first, second):
    model = classifier()[0]
    groups = [
        {"params": model[0].parameters(), **first},
        {"params": model[2].parameters(), **second},
    ]
    optimizer = al.optim.Adam(groups, lr=0.01)
    return model, al.Trainer(al.compile(model, al.softmax_cross_entropy, optimizer), blobs())


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"lr": 0.001}, {}, [0.01, 0.1]),
        ({"lr": 0.02}, {"lr": 0.2}, [0.1, 1]),  # no group uses the optimizer's own rate
        ({"lr": 0}, {"lr": 0.5}, [0, 0.1]),
    ],
)
def test_the_slider_scales_every_group_and_reset_keeps_their_rates(first, second, expected):
    model, trainer = grouped(first, second)
    start = state_of(model)
    trainer.fit(1)
    trainer.view.sliders.rate.slider.value = 0.1
    trainer.reset()
    assert [group["lr"] for group in trainer.optimizer.param_groups] == pytest.approx(expected)
    assert state_of(model) == start and trainer.view.sliders.rate.slider.value == 0.1
    twin = grouped(*({"lr": group["lr"]} for group in trainer.optimizer.param_groups))[1]
    losses = [each.program.step(*blobs()) for each in (trainer, trainer, twin, twin)]
    assert losses[1] == pytest.approx(losses[3])


def test_a_schedule_in_any_group_locks_the_slider():
    assert grouped({}, {"lr": lambda step: 0.1})[1].view.sliders.rate.slider.disabled


def test_reset_keeps_the_earlier_run_as_a_faint_curve():
    model, trainer = stateful_trainer()
    start, view = state_of(model), trainer.view
    trainer.fit(3)
    assert "dasharray" not in view.curves.value
    view.buttons["Reset"].click()
    assert state_of(model) == start
    assert view.curves.value.count("dasharray") == 2 and "lr 0.05, batch 8" in view.curves.value


def test_divergence_pauses_and_explains_itself():
    w, program = line(lr=10)
    view = al.Trainer(program, (np.ones(9), np.ones(9)), (np.ones(2), np.ones(2))).view
    press_run(view.live)
    until_paused(view.live)
    assert np.isfinite(w.value) and isinstance(view.live.error, al.NumericalError)
    assert "Lower the learning rate and press Reset" in view.live.notices.message.value
    for tab in (1, 2, 0):
        view.tabs.selected_index = tab
        assert "cannot be drawn" not in view.tabs.children[tab].value
    view.buttons["Reset"].click()
    assert not view.live.notices.message.value


def test_only_the_open_tab_is_drawn():
    view = stateful_trainer()[1].view
    view.draw()
    assert [bool(pane.value) for pane in view.tabs.children] == [True, False, False, False]
    before = view.tabs.children[0].value
    view.tabs.selected_index = 2
    weights = view.tabs.children[2].value
    view.trainer.fit(3)
    assert view.tabs.children[0].value == before and view.tabs.children[2].value != weights


def test_inspect_opens_a_stepper_on_the_next_batch_until_training_goes_on(monkeypatch):
    traces, stepper = [], al.Stepper
    monkeypatch.setattr(
        "autograd_lab.widgets.trainer_view.Stepper",
        lambda trace: traces.append(trace) or stepper(trace),
    )
    trainer = stateful_trainer()[1]
    trainer.view.buttons["Inspect"].click()
    assert trainer.view.stepper.children
    assert np.array_equal(traces[0].values["x"], trainer.next_batch()["x"])
    trainer.view.sliders.size.slider.value = 2
    assert len(traces[-1].values["x"]) == 2 and len(trainer.view.stepper.children) == 1
    trainer.view.buttons["Step"].click()
    assert not trainer.view.stepper.children


def test_a_frame_does_not_grow_with_the_run():
    trainer = al.Trainer(line(lr=0)[1], (np.arange(8), np.arange(8)), batch_size=1)
    sizes = []
    for epochs in (250, 1750):
        trainer.fit(epochs)
        trainer.view.draw()
        sizes.append(len(trainer.view.curves.value))
    assert sizes[1] < 1.1 * sizes[0]


def test_looking_at_a_model_that_always_drops_out_draws_no_random_number():
    x, y, w = al.input("x", (None,)), al.target("y", (None,)), al.parameter(1.0)
    output = al.dropout(w * x, 0.5, training=True)
    program = al.Graph(output, loss=al.mse_loss(output, y)).compile(al.optim.SGD([w], lr=0.1))
    stream = generator.bit_generator.state
    view = al.Trainer(program, (np.arange(9), np.arange(9))).view
    view.draw()
    assert "fitted curve" in view.tabs.children[0].value
    assert generator.bit_generator.state == stream
