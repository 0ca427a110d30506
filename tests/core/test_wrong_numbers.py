"""Inputs on which plain NumPy or a PyTorch habit would give a wrong number, or mislead."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import MODES, close, value_and_gradients

INF = np.inf


def test_small_integers_count_in_int64():
    def f(pixels, a):
        return (pixels - 128) / 128, a * a * 4, a @ a, -pixels - 1, al.abs(-a - 28), a**2

    data = np.uint8([0]), np.int8([100])
    expected = [-1, 40_000, 10_000, -1, 128, 10_000]
    assert [x.item() for x in f(*map(al.tensor, data))] == expected
    assert [x.item() for x in al.compile(f).predict(*data)] == expected
    assert al.concatenate([data[0]] * 2).dtype == np.uint8
    assert (al.tensor([True]) * al.tensor([True])).dtype == bool


@pytest.fixture(params=["traced", "by hand"])
def program(request):
    if request.param == "traced":
        return al.compile(lambda x: x.sum(1), al.mse_loss)
    output = al.input("x", (None, 2)).sum(1)
    return al.Graph(output, loss=al.mse_loss(output, al.target("target", (None,)))).compile()


def test_rows_whose_indexes_differ_in_order_are_refused(program):
    frame = pd.DataFrame({"a": [1, 2, 3], "b": 0, "y": [1, 2, 3]})
    with pytest.raises(al.ShapeError, match=r"'x' and 'target' differ in order"):
        program.loss(frame[["a", "b"]][::-1], frame.y)
    assert program.loss(frame[["a", "b"]][::-1], frame.y[::-1] + 0.0) == 0


def test_other_columns_are_refused_by_name(program):
    program.predict(pd.DataFrame({"blue": [1], "green": [0]}))
    with pytest.raises(al.ShapeError, match=r"'red'.*'green'"):
        program.predict(pd.DataFrame({"blue": [1], "red": [0]}))
    assert program.predict(pd.DataFrame([[1, 2]])) == program.predict(np.array([[1, 2]])) == 3


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (list(np.ma.masked_equal([[1, -999], [2, 3]], -999)), "masked"),
        ([[1, np.ma.masked]], "masked"),
        (pl.DataFrame({"a": [1.0], "day": [datetime.date(2020, 1, 1)]}), "'day'.*real numbers"),
        (pl.DataFrame({"a": [1], "b": pl.Series([None], dtype=int)}), "'b' has 1 missing"),
        (pl.DataFrame({"a": [1], "b": pl.Series(["u"], dtype=pl.Categorical)}), "'b' holds text"),
    ],
)
def test_what_is_no_number_is_refused_in_any_container(program, data, cause):
    with pytest.raises(ValueError, match=cause):
        program.predict(data)


def test_a_polars_frame_of_numbers_is_data(program):
    assert program.loss(pl.DataFrame({"a": [1], "b": [2.5]}), pl.Series([3.5])) == 0


@pytest.mark.parametrize(
    ("habit", "cure"),
    [
        (lambda m: m.transpose(0, 1), r"swapaxes\(0, 1\) or \.T"),
        (lambda m: m.transpose(-2, -1), r"swapaxes\(-2, -1\) or \.T"),
        (lambda m: m.size(0), r"\.shape\[0\]"),
        (lambda m: al.input("x", (None, 2)).size(0), r"\.shape\[0\]"),
        (lambda m: m.to("cpu"), "everything runs on the CPU"),
        (lambda m: nn.MaxPool2d(2, 2, 0, 1, True), "ceil_mode=True"),
        (lambda m: nn.Softmax()(m.reshape(1, 2, 1, 2)), r"Softmax\(dim="),
        (lambda m: nn.LogSoftmax()(m.reshape(1, 2, 2)), r"LogSoftmax\(dim="),
        (lambda m: scipy.sparse.csr_matrix(np.eye(2)) * m, "sparse"),
        (lambda m: np.median(al.input("t", (None,))), r"no op for this call of np\.median"),
        (lambda m: al.gradients((3 * m).sum(), m).sum().backward(), "identically zero"),
        (lambda m: al.stop_gradient(m).sum().backward(), "identically zero.*stop_gradient"),
        (lambda m: al.compile(lambda: m.detach().sum()).backward(), "identically zero.*detach"),
    ],
)
def test_a_habit_gets_its_cure(habit, cure):
    with pytest.raises((ValueError, TypeError, AttributeError), match=cure):
        habit(al.parameter(np.eye(2)))


def test_the_cure_for_a_sparse_product_works():
    A, h = scipy.sparse.csr_array([[0.0, 2.0], [3.0, 0.0]]), al.parameter([[1.0], [10.0]])
    for product in (A @ h, A.dot(h), (h.T @ A.T).T, A.toarray() @ h, al.sparse_linear(h.T, A).T):
        assert product.tolist() == [[20], [3]] and product.requires_grad


def test_a_forgotten_detach_between_chunks_is_named():
    w, h = al.parameter(0.5), al.tensor(1.0)
    optimizer = optim.SGD([w])
    h = al.tanh(w * h)
    (first := h * h).backward()
    (2 * h).backward()  # a second loss before the step is fine
    optimizer.step()
    first.backward()  # and so is the same loss again
    before = w.grad
    with pytest.raises(al.GraphError, match=r"(?s)h\.detach\(\).*al\.tanh\(w \* h\)"):
        al.tanh(w * h).backward()
    assert w.grad == before
    al.tanh(w * h.detach()).backward()


LIMITS = {
    "binary": (lambda z: al.binary_cross_entropy_with_logits(z, [0, 1], "sum"), 0, [0, 0]),
    "softmax": (lambda z: al.softmax(z)[1], 1, [0, 0]),
    "log_softmax": (lambda z: al.log_softmax(z)[1], 0, [0, 0]),
    "cross-entropy": (lambda z: al.softmax_cross_entropy(z[None], [1]), 0, [0, 0]),
    "logsumexp": (al.logsumexp, INF, [0, 1]),
    "gelu": (lambda z: al.gelu(z).sum(), INF, [0, 1]),
    "gelu by tanh": (lambda z: al.gelu(z, "tanh").sum(), INF, [0, 1]),
    "leaky_relu": (lambda z: al.leaky_relu(z, 0).sum(), INF, [0, 1]),
    "dropout": (lambda z: al.dropout(z, 1, training=True).sum(), 0, [0, 0]),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("f", "value", "slope"), LIMITS.values(), ids=LIMITS)
def test_an_infinite_input_gives_the_limit(mode, dtype, f, value, slope):
    result, (gradient,) = value_and_gradients(mode, f, np.array([-INF, INF], dtype))
    close([result, *gradient], [value, *slope])


def test_where_there_is_no_limit_there_is_a_nan():
    assert np.isnan(al.softmax([[INF, INF], [-INF, -INF], [np.nan, INF]]).value).all()
    assert np.isnan(al.gelu(np.nan).item())
