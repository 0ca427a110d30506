import re

import numpy as np
import pandas as pd
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.widgets.panels import pictures
from autograd_lab.widgets.panels.layers import layers
from autograd_lab.widgets.panels.weights import as_kernels, weights
from tests.training.programs import blobs, classifier


def trainer_for(model, X, y, loss, **options):
    x = al.input("x", (None, *X.shape[1:]), int if np.asarray(X).dtype.kind == "i" else np.float32)
    output = model(x)
    if y is None:
        data, error = (X,), loss(output, x)
    else:
        data, error = (X, y), loss(output, al.target("y", (None, *y.shape[1:]), y.dtype))
    program = al.Graph(output, loss=error).compile(optim.Adam(model.parameters(), lr=0.01))
    return al.Trainer(program, data, data, **options)


def predictions(trainer):
    trainer.view.live.show()
    return trainer.view.tabs.children[0].value


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 6), nn.Tanh(), nn.Linear(6, outputs))


def conv():
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(24, 3))


def tokens():
    return nn.Sequential(nn.Embedding(30, 4), nn.Linear(4, 30))


random = np.random.default_rng(0)
X, LABELS = random.random((40, 90)), random.integers(3, size=40)
DIGITS = al.datasets.digits().train[0][:40]
WORDS = random.integers(30, size=(40, 5))
CE, BCE, MSE = al.softmax_cross_entropy, al.binary_cross_entropy_with_logits, al.mse_loss
CASES = {
    "plane": (lambda: mlp(2, 3), X[:, :2], LABELS, CE, "decision boundary"),
    "binary": (lambda: mlp(2, 1), X[:, :2], X[:, :1].round(), BCE, "decision boundary"),
    "table": (lambda: mlp(4, 3), X[:, :4], LABELS, CE, "true class down"),
    "flat images": (lambda: mlp(64, 3), DIGITS, LABELS, CE, "mistakes first"),
    "colour images": (conv, X.reshape(40, 3, 5, 6), LABELS, CE, "mistakes first"),
    "text": (tokens, WORDS, WORDS, CE, "Classes 0 to 29"),
    "curve": (lambda: mlp(1, 1), X[:, :1], X[:, 1:2], MSE, "fitted curve"),
    "own loss": (lambda: mlp(1, 1), X[:, :1], X[:, :1], lambda p, y: abs(p - y).mean(), "fitted"),
    "no target": (lambda: mlp(1, 1), X[:, :1], None, lambda u, x: MSE(u, al.sin(x)), "fitted"),
    "surface": (lambda: mlp(2, 1), X[:, :2], X[:, :1], MSE, "output, from"),
    "regression": (lambda: mlp(5, 2), X[:, :5], X[:, :2], MSE, "prediction against target"),
    "autoencoder": (lambda: mlp(64, 64), DIGITS, None, MSE, "images, and the output"),
    "binary autoencoder": (lambda: mlp(64, 64), DIGITS, None, BCE, "images, and the output"),
    "with a target": (lambda: mlp(64, 64), DIGITS, DIGITS, BCE, "images, and the output"),
    "other": (lambda: mlp(5, 2), X[:, :5], None, lambda h, x: h.var(), "output (40, 2)"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_pictures_suit_the_data(case):
    model, X, y, loss, words = CASES[case]
    trainer = trainer_for(model(), X, y, loss)
    trainer.step()
    assert words in predictions(trainer)
    assert "0.weight" in layers(trainer) and "0.weight" in weights(trainer)


def test_a_loss_alone_has_tabs_too():
    w = al.parameter(2.0, "w")
    trainer = al.Trainer(al.Graph(loss=w * w).compile(optim.SGD([w], lr=0.1)), ())
    assert "no output" in predictions(trainer)
    assert words_of(layers(trainer))[6:8] == ["w", "4"] and "w ()" in weights(trainer)


def words_of(html):
    return [word for word in re.split("<[^>]*>", html) if word.strip()]


def test_the_boundary_is_the_right_way_up(monkeypatch):
    model, maps = nn.Linear(2, 2), []
    model.weight.value, model.bias.value = [[0, 0], [1, 1]], [0, -1.5]  # class 1 is top right
    monkeypatch.setattr(pictures, "pixels", lambda colours, *_: maps.append(colours))
    predictions(trainer_for(model, X[:, :2], LABELS % 2, CE))
    is_orange = maps[0][..., 0] > 0.5
    assert is_orange[[0, 0, -1, -1], [0, -1, 0, -1]].tolist() == [False, True, False, False]


def test_the_confusion_matrix_has_the_true_class_in_rows_and_names_stay_text():
    model = nn.Linear(4, 2)
    model.weight.value, model.bias.value = np.zeros((2, 4)), [0, 1]
    trainer = trainer_for(model, X[:5, :4], np.array([0, 0, 0, 1, 1]), CE, classes=["<i>", "b"])
    words = words_of(predictions(trainer))
    assert words[-6:] == ["&lt;i&gt;", "·", "3", "b", "·", "2"]


def test_layers_count_dead_units_and_give_true_gradient_norms():
    model, program = classifier()
    model[0].bias.value = [-99] * 3 + [99] * 5
    words = words_of(layers(al.Trainer(program, blobs())))
    program.backward(*blobs())
    assert "3 of 8" in words
    assert words[words.index("2.weight") + 1] == f"{np.linalg.norm(model[2].weight.grad):.0f}"


def test_weights_that_read_an_image_are_shown_as_images():
    kernels = as_kernels(np.arange(2 * 49.0).reshape(2, 49), (1, 7, 7))
    assert np.array_equal(pictures.tiles(kernels, 2)[:, 8:], np.arange(49, 98).reshape(7, 7))


def test_the_weights_tab_says_what_it_leaves_out():
    def tab(channels, units):
        model = nn.Sequential(
            nn.Conv2d(3, channels, 5), nn.Flatten(), nn.Linear(2 * channels, units)
        )
        return weights(trainer_for(model, X.reshape(40, 3, 5, 6), LABELS, CE))

    assert "Shown" not in tab(40, 3)
    assert "the first 128 of 150 kernels" in tab(50, 3) and "evenly spaced" in tab(2, 100)


@pytest.mark.parametrize(
    ("table", "is_drawn"),
    [
        (X[:, :49], False),
        (X[:, :49].cumsum(1), False),
        (pd.DataFrame(X[:, :49]), False),
        (pd.DataFrame(X[:, :49]).add_prefix("feature_"), False),
        (pd.DataFrame(DIGITS, columns=[a + b for a in "abcdefgh" for b in "abcdefgh"]), False),
        (pd.DataFrame(DIGITS).add_prefix("pixel"), True),
    ],
)
def test_a_table_with_a_square_number_of_columns_is_no_image(table, is_drawn):
    drawn = predictions(trainer_for(mlp(table.shape[1], 3), table, LABELS, CE))
    assert "true class down" in drawn and ("<img" in drawn) == is_drawn


def test_a_binary_autoencoder_shows_probabilities(monkeypatch):
    model, shown = nn.Linear(64, 64), []
    model.weight.value, model.bias.value = np.zeros((64, 64)), np.full(64, np.log(3))
    monkeypatch.setattr(pictures, "pixels", lambda colours, *_: shown.append(colours))
    predictions(trainer_for(model, DIGITS, None, BCE))
    assert np.allclose(shown[0][..., 0].ravel(), DIGITS[0]) and np.allclose(shown[-1], 0.75)


@pytest.mark.parametrize("count", [6, 12])
def test_columns_and_long_class_names_are_shown_with_a_key(count):
    names = [f"Pygoscelis species {k}" for k in range(count)]
    table = pd.DataFrame(X[:, :2], columns=["bill <mm>", "mass"])
    drawn = predictions(trainer_for(mlp(2, count), table, np.arange(40) % count, CE, classes=names))
    assert "bill &lt;mm&gt; across, mass up" in drawn
    key = re.findall(r'color:(#\w+)">● </span>([^<]*)', drawn)
    assert [name for _, name in key] == names and len(dict(key)) == count
    assert words_of(drawn).count(names[-1]) == 3  # in the key, and on both sides of the table
