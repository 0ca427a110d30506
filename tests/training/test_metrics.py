import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.training import Evaluator, Samples
from autograd_lab.training.metrics import CHUNK
from tests.training.programs import blobs, classifier, line

SCORES = np.array([[2.0, 0.0, 1.0], [0.0, 3.0, 1.0], [0.0, 1.0, 2.0], [5.0, 1.0, 0.0]])
LABELS = np.array([0, 1, 2, 1])  # three of the four are right


def measure(program, *data):
    return Evaluator(program).measure(Samples(program, data))


@pytest.mark.parametrize(
    ("loss", "shapes", "data"),
    [
        (al.softmax_cross_entropy, [(None, 3), (None,)], (SCORES, LABELS)),
        (lambda s, y: al.cross_entropy(al.softmax(s), y), [(None, 3), (None,)], (SCORES, LABELS)),
        (al.softmax_cross_entropy, [(None, 3), (None, 3)], (SCORES, np.eye(3)[LABELS])),
        (
            lambda s, y: al.softmax_cross_entropy(s, y, axis=0) + (s * s).mean(),
            [(3, None), (None,)],
            (SCORES.T, LABELS),
        ),
        (
            al.softmax_cross_entropy,
            [(None, 2, 3), (None, 2)],
            (SCORES.reshape(2, 2, 3), LABELS.reshape(2, 2)),
        ),
        (
            al.binary_cross_entropy_with_logits,
            [(None, 1), (None, 1)],
            ([0.2, -1, 3, -2], [1, 0, 1, 1]),
        ),
    ],
)
def test_accuracy_comes_from_the_cross_entropy_and_not_from_the_output(loss, shapes, data):
    scores, y = al.input("scores", shapes[0]), al.target("y", shapes[1])
    unrelated = {"scores": al.input("other", (None,)) * 2, "negated": -scores}
    program = al.Graph(unrelated, loss=loss(scores, y)).compile()
    assert measure(program, *data) == {"loss": pytest.approx(program.loss(*data)), "accuracy": 0.75}


def test_a_cross_entropy_on_a_branch_gives_no_accuracy():
    scores, y = al.input("scores", (None, 3)), al.target("y", (None,), dtype=int)
    loss = al.cond(scores.max() > 99, lambda: al.softmax_cross_entropy(scores, y), scores.sum)
    assert measure(al.Graph(loss=loss).compile(), SCORES, LABELS) == {"loss": SCORES.sum()}


def test_a_regression_has_no_accuracy():
    assert measure(line()[1], [2, 4], [1, 0]) == {"loss": 2.0}


@pytest.mark.parametrize(
    "loss",
    [
        al.mse_loss,
        lambda p, y: al.mse_loss(p, y, reduction="sum"),
        lambda p, y: al.mse_loss(p, y, reduction="sum") + 100,
        lambda p, y: al.sqrt(al.mse_loss(p, y)),
        lambda p, y: al.abs(p - y).max(),
        lambda p, y: (p - y).var(),
    ],
)
@pytest.mark.parametrize("quiet_share", [0, 0.99])
def test_a_large_set_has_the_loss_that_the_program_gives(loss, quiet_share):
    X, y = np.random.default_rng(0).normal(size=(2, 2 * CHUNK + 77))
    y *= np.linspace(0, 9, len(y))
    X[: int(quiet_share * len(X))] = y[: int(quiet_share * len(y))] = 0
    program = line(loss=loss)[1]
    assert measure(program, X, y)["loss"] == pytest.approx(program.loss(X, y), rel=1e-5)


@pytest.mark.parametrize("has_collapsed", [False, True])
def test_a_large_set_is_evaluated_in_chunks(monkeypatch, has_collapsed):
    (X, y), (model, program) = blobs(3 * CHUNK + 1), classifier()
    evaluator, samples = Evaluator(program), Samples(program, (X, y))
    evaluator.check(samples)
    if has_collapsed:  # every sample then has the same loss
        model[-1].weight.value, model[-1].bias.value = np.zeros((3, 8)), np.zeros(3)
    expected = {"loss": program.loss(X, y), "accuracy": (program.predict(X).argmax(1) == y).mean()}
    sizes, take = [], Samples.take
    monkeypatch.setattr(Samples, "take", lambda s, rows: sizes.append(len(rows)) or take(s, rows))
    assert evaluator.measure(samples) == pytest.approx(expected, rel=1e-5)
    assert sizes[-4:] == [CHUNK, CHUNK, CHUNK, 1]
