"""The Playground with no browser: its runs, its export, and its widgets driven from Python."""

import base64
import dataclasses
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import autograd_lab as al
from autograd_lab.widgets.playground import settings
from tests.support import close, finite_differences, same_state
from tests.widgets.page import frame, press_run

POINTS = np.random.default_rng(0).normal([200, -3], [50, 0.01], (60, 2))


def repeats_the_run(playground):
    names = {}
    exec(playground.code(), names)
    same_history = names["trainer"].history["test_loss"] == playground.trainer.history["test_loss"]
    return same_history and same_state(names["model"].state_dict(), playground.model.state_dict())


def test_the_default_network_solves_the_circle_and_a_smaller_one_sets_a_record():
    playground = al.Playground().train(130)
    assert playground.solved_at and playground.records == {"circle": 25}
    assert playground.predict([[0, 0], [4, 0]]).tolist() == [1, 0]
    playground.set(features=["x1^2", "x2^2"], layers=[])
    assert playground.solved_at is None and len(playground.earlier_runs) == 1
    assert playground.train(40).records == {"circle": 3}


CHOICES = [
    {name: value}
    for name in ("data", "activation", "optimizer", "init", "regularization")
    for value in settings.CHOICES[name]
    if value != settings.OWN
]


@pytest.mark.parametrize("choice", CHOICES, ids=str)
def test_every_choice_trains_and_exports(choice):
    playground = al.Playground(**choice, layers=[2], batch_size=125).train(1)
    assert repeats_the_run(playground)
    assert np.isfinite(list(playground.measures().values())).all()


def test_the_export_repeats_every_change_made_in_mid_run():
    playground = al.Playground("spiral", optimizer="adam", regularization="l2", layers=[8, 3])
    playground.advance(steps=37)
    playground.set(learning_rate=0.003, batch_size=7, regularization_rate=0.1, discretize=True)
    al.seed(99)  # another cell
    playground.train(2)
    for value in (0.5, -2.0):
        playground.set_weight(1, 2, 7, value)
    playground.set_weight(0, 0, None, 1.5)
    playground.advance(steps=5)
    assert playground.trainer.epoch == 3 and repeats_the_run(playground)
    assert playground.code().count("values[2, 7]") == 1


def test_a_playground_leaves_the_random_stream_alone_and_reset_repeats_itself():
    expected = al.dropout(np.ones(50)).value
    al.seed(0)
    playground = al.Playground().train(2)
    assert np.array_equal(al.dropout(np.ones(50)).value, expected)
    first = playground.model.state_dict()
    playground.reset()
    assert same_state(playground.train(2).model.state_dict(), first)


@pytest.mark.parametrize(("kind", "term"), [("l1", np.abs), ("l2", np.square)])
def test_the_penalty_is_the_rate_times_the_sum_over_the_weights(kind, term):
    plain, held = al.Playground(), al.Playground(regularization=kind, regularization_rate=0.5)
    penalty = 0.5 * sum(term(layer.weight.value).sum() for layer in held.layers)
    close(held.measures()["train_loss"] - plain.measures()["train_loss"], penalty, 1e-5)


def test_the_edges_gradients_and_the_neurons_maps_are_the_networks_own():
    playground = al.Playground(features=list(settings.FEATURES), layers=[2], init="tiny")
    layer = playground.layers[0]
    weights, gradient = layer.weight.value, playground.gradients()[0]
    assert layer.weight.grad is None
    x1, x2 = -5.9, 5.9  # the top left pixel
    features = [x1, x2, x1**2, x2**2, x1 * x2, np.sin(x1), np.sin(x2)]
    close(playground.maps()[0][:, 0, 0], np.tanh(weights @ features), 1e-5)

    def loss(values):
        layer.weight.value = values
        return playground.measures()["train_loss"]

    close(gradient, finite_differences(loss, weights, 3e-3), 1e-4)


def test_own_classes_in_any_units_are_learnt_and_exported():
    X = pd.DataFrame(POINTS, columns=["<b>mass", "$depth$"])
    y = pd.Series(np.array(["a'\n", "b", "c"])[np.digitize(POINTS[:, 0], [180, 220])])
    playground = al.Playground((X, y), optimizer="adam", train_share=0.8).train(60)
    assert playground.predict([[100, -3], [200, -3], [300, -3]]).tolist() == ["a'\n", "b", "c"]
    assert repeats_the_run(playground)
    playground.view.live.show()
    assert "&lt;b&gt;mass" in playground.view.answer.value


@pytest.mark.parametrize("labels", [[1, 2, 3], [-1.0, 1.0, 7.0], [True, False, True]], ids=str)
def test_predict_answers_with_the_labels_that_it_was_given(labels):
    y = np.array(labels)[np.digitize(POINTS[:, 0], [180, 220])]
    playground = al.Playground((POINTS, y), optimizer="adam", train_share=0.8).train(60)
    predicted = playground.predict([[150, -3], [200, -3], [250, -3]])
    assert predicted.tolist() == labels and predicted.dtype == y.dtype
    playground.set(data="circle")
    assert set(playground.predict(POINTS)) <= {0, 1}


def test_predict_answers_with_a_data_sets_own_class_numbers():
    data = dataclasses.replace(al.datasets.blobs(classes=2), classes=("zebra", "ant"))
    playground = al.Playground(data, layers=[]).train(20)
    assert (playground.predict(data.test[0]) == data.test[1]).mean() > 0.9
    assert playground.own.classes == ("zebra", "ant")


def test_predict_finds_columns_by_name():
    X = pd.DataFrame(POINTS, columns=["mass", "depth"])
    playground = al.Playground((X, X["mass"] > 200), layers=[]).train(20)
    expected = playground.predict(POINTS)
    assert len(set(expected)) == 2
    for table in (X[["depth", "mass"]], X.assign(more=0), pd.DataFrame(POINTS)):
        assert np.array_equal(playground.predict(table), expected)
    with pytest.raises(al.ShapeError, match="learnt from the columns"):
        playground.predict(X.rename(columns={"mass": "age"}))


def test_an_own_regression_answers_in_the_units_of_its_targets():
    playground = al.Playground((POINTS, 1000 + 3 * POINTS[:, :1]), layers=[]).train(60)
    close(playground.predict([[250, -3]]), [1750], 1e-3)
    assert repeats_the_run(playground)
    assert al.Playground(al.datasets.blobs(classes=4)).sizes[-1] == 4


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"layers": [9]}, "from 1 to 8"),
        ({"layers": [1] * 7}, "up to 6"),
        ({"activation": "import os"}, "one of tanh"),
        ({"features": []}, "at least one"),
        ({"learning_rate": float("nan")}, "a number from"),
        ({"batch_size": 0}, "whole number"),
        ({"lr": 0.1}, "learning_rate"),
        ({"data": "yours"}, "your own points"),
        ({"data": al.datasets.penguins()}, "two columns"),
        ({"data": (POINTS, np.ones(59))}, "each of 60"),
        ({"data": (POINTS, np.full(60, np.nan))}, "NaN"),
        ({"data": (POINTS, [*"ab" * 29, "a", None])}, "missing"),
        ({"data": (np.ones((20_001, 2)), np.ones(20_001))}, "20,000"),
    ],
)
def test_a_bad_setting_is_refused_and_changes_nothing(changes, words):
    playground = al.Playground(layers=[])
    before = playground.code()
    with pytest.raises((ValueError, TypeError), match=words):
        playground.set(**changes)
    assert playground.code() == before


def test_the_widgets_change_the_run_and_follow_it():
    playground = al.Playground(learning_rate=0.02)
    view = playground.view
    view.live.show()
    for tip in ("More units in layer 2", "Fewer units in layer 1", "Feature x1*x2", "Feature x1"):
        view.network.buttons[tip].click()
    view.buttons["deeper"].click()
    view.data.buttons["pinwheel"].click()
    assert playground.sizes == [2, 3, 3, 3, 3] and playground.settings.features == ("x2", "x1*x2")
    view.buttons["step"].click()
    view.controls.fields["learning_rate"].value = 0.3
    view.controls.fields["edges"].value = "gradients"
    assert (playground.trainer.epoch, playground.program.optimizer.lr) == (1, 0.3)
    assert "norm" in view.network.picture.value

    view.network.buttons["Layer 2, unit 3"].click()
    view.editor.controls[2].slider.value = -250
    assert playground.layers[1].weight.value[2, 1] == -2.5
    playground.set(activation="relu", init="zeros")
    assert (
        view.controls.fields["activation"].value == "relu"
        and view.editor.controls[2].box.value == 0
    )
    assert view.network.picture.value.count("dead") == 9
    view.tabs.selected_index = 1
    assert "<img" in view.pages["schedule"].value and view.live.error is None


def test_the_downloads_hold_the_script_and_the_weights(tmp_path):
    playground = al.Playground().train(1)
    playground.view.tabs.selected_index = 2
    links = re.findall(r'base64,([^"]*)"', playground.view.pages["export"].value)
    code, weights = map(base64.b64decode, links)
    (tmp_path / "model").write_bytes(weights)
    fresh = al.Playground().model
    al.load(tmp_path / "model", fresh)
    assert code.decode() == playground.code()
    assert same_state(fresh.state_dict(), playground.model.state_dict())


def test_divergence_is_explained_and_reset_clears_it():
    playground = al.Playground("plane", activation="linear", learning_rate=10)
    view = playground.view
    view.live.show()
    view.buttons["step"].click()
    message = view.live.notices.message.value
    assert "Lower the learning rate" in message and repeats_the_run(playground)
    assert "line " not in message and "max_grad_norm" not in message
    view.buttons["reset"].click()
    assert view.live.notices.message.value == ""


def test_solved_is_shown_only_while_it_holds():
    playground = al.Playground("gaussian", layers=[]).train(5)
    playground.view.live.show()
    assert "Solved" in playground.view.challenge.value
    playground.set_weight(0, 0, None, 1000)
    assert "Solved" not in playground.view.challenge.value
    assert "lost again" in playground.view.challenge.value


def test_it_pauses_when_a_trainer_takes_its_model():
    playground = al.Playground()
    press_run(playground.view.live)
    frame(playground.view.live)
    steps = playground.trainer.steps
    al.Trainer(playground.program, playground.trainer.train.feeds)
    frame(playground.view.live)
    assert playground.trainer.steps == steps > 0 and not playground.view.live.running


def test_a_teacher_can_hide_every_control_but_run():
    def controls(widget):
        if not hasattr(widget, "children"):
            return [] if type(widget).__name__ in ("HTML", "Heartbeat") else [widget]
        return [control for child in widget.children for control in controls(child)]

    view = al.Playground(hide=settings.CONTROLS).view
    view.live.show()
    assert controls(view.widget) == [view.live.button] and view.live.error is None
    with pytest.raises(ValueError, match="to hide is one of"):
        al.Playground(hide=["colour"])


def test_the_still_picture_is_valid_and_the_same_each_time():
    first, second = (al.Playground("bumps").view.still()["text/html"] for _ in range(2))
    pictures = re.findall(r'svg\+xml;base64,([^"]*)"', first)
    titles = [ElementTree.fromstring(base64.b64decode(p)).get("aria-label") for p in pictures]
    assert first == second and titles == ["network", "prediction"]
