"""Evaluating on ever new lengths gives what eager code gives, and seldom compiles."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.runtime import dispatch, lengths
from benchmarks.transforms import Transformer
from tests.support import close

RANDOM = np.random.default_rng(0)


@pytest.fixture
def lowered(monkeypatch):
    calls, lower = [], dispatch.lower
    monkeypatch.setattr(dispatch, "lower", lambda *args: calls.append(1) or lower(*args))
    return calls


def test_a_transformer_is_lowered_twice_for_all_lengths_and_follows_its_training(lowered):
    model = Transformer(16, longest=30)
    program = al.compile(model, al.softmax_cross_entropy, optim.SGD(model.parameters(), lr=0.1))
    for length in range(1, 31):
        tokens = RANDOM.integers(65, size=(1, length))
        close(program.predict(tokens), model(tokens).value, 1e-5)
        program.step(np.ones((2, 4), int), [0, 1])
    assert len(lowered) == 3  # the step, the first length, and all the others
    with pytest.raises(AssertionError):
        program.predict(np.zeros((1, 31), int))
    with pytest.raises(ValueError, match=r"token 65 .*step \d+"):
        program.predict(np.full((1, 7), 65))


def test_a_graph_that_is_built_by_hand_does_the_same(lowered):
    table, x = al.parameter(RANDOM.normal(size=9)), al.input("x", (None, "time"), float)
    program = al.Graph((x[:, 1:] * table[: x.shape[1] - 1]).mean(1)).compile()
    for length in range(2, 11):
        X = RANDOM.normal(size=(1, length))
        close(program.predict(X), (X[:, 1:] * table.value[: length - 1]).mean(1))
    assert len(lowered) == 2
    with pytest.raises(al.ShapeError, match="sizes 10 and 9"):
        program.predict(np.ones((1, 11)))


SCALES = {5: 10.0}
MODELS = [
    lambda x: x * 2 if x.shape[1] > 4 else x,
    lambda x: x * 2 if x.shape[1] == 5 else x,
    lambda x: x * 2 if x.shape[1] != 5 else x,
    lambda x: x * 2 if x.shape in [(2, 5)] else x,
    lambda x: x * 2 if x.shape[1] % 2 else x,
    lambda x: x * SCALES.get(x.shape[1], 1),
    lambda x: al.exp(x) if isinstance(x.shape[1], int) else x,
    lambda x: x + np.arange(x.shape[1]),
    lambda x: x.argmax(0) + (x.shape[1] - 1),
    lambda x: x[:, :4] * x.shape[1] ** -0.5,
    lambda x: x[:, 2:].squeeze(),
    lambda x: x[:, -3:].var(1, ddof=1),
    lambda x: x.reshape(-1, 2).sum(0),
    lambda x: al.scan(lambda h, row: (al.tanh(h + row), h), x[:, 0], x.T)[1],
    lambda x: al.vmap(al.checkpoint(al.softmax), 1)(x),
    lambda x: x + al.random.normal(size=x.shape),
    lambda x: {"shape": x.shape, "sum": x.sum()}["sum"],
    lambda x: (x.sum(), x.shape[1]),
]


@pytest.mark.parametrize("model", MODELS)
def test_whatever_python_does_with_a_length_the_result_is_the_eager_one(model):
    program = al.compile(model)
    for length in (2, 3, 4, 5, 6, 7, 3, 2, 5):
        X = RANDOM.normal(size=(2, length))
        al.seed(length)
        actual = program.predict(X)
        al.seed(length)
        expected = model(al.tensor(X))
        for ours, theirs in (
            zip(actual, expected) if type(actual) is tuple else [(actual, expected)]
        ):
            assert np.asarray(ours).dtype == np.asarray(theirs).dtype
            close(ours, theirs)


def test_a_changed_model_is_followed_and_what_it_stores_is_stored():
    class Keeping(nn.Module):
        scale, keeps = 1.0, False

        def forward(self, x):
            if self.keeps:
                self.latest, self.length = x.sum(), x.shape[1]
            return x * self.scale

    model = Keeping()
    program = al.compile(model)
    for length in range(2, 8):
        model.scale, model.keeps = float(length // 2), length > 5
        assert program.predict(np.ones((1, length))).sum() == length * model.scale
    assert (model.latest.item(), model.length) == (7, 7)


def test_a_length_that_keeps_coming_gets_a_schedule_of_its_own(lowered):
    program = al.compile(al.tanh)
    for length in [2] + [3] * lengths.CALLS_BEFORE_COMPILING:
        program.predict(np.ones((1, length)))
    assert len(lowered) == 2
    program.predict(np.ones((1, 3)))
    assert len(lowered) == 3


def swallowing(x):
    try:
        return x * len(x[0])
    except Exception:
        return x


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * (2 if isinstance(x.shape[1], int) else 1),
        lambda x: x * (1 + np.isscalar(x.shape[1])),
        lambda x: x * {"3": 1.0, "4": 10.0}.get(str(x.shape[1]), 0.0),
        lambda x: x * ("4" in f"{x.shape}"),
        lambda x: x * x[:, 1:].squeeze().ndim,
        swallowing,
    ],
)
def test_python_that_looks_closely_at_a_length_gets_the_real_one(model):
    program = al.compile(model)
    for length in (6, 5, 4, 3, 2):
        x = np.ones((2, length), np.float32)
        assert program.predict(x).tolist() == model(al.tensor(x)).tolist()
