import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn
from tests.support import MODES, close, value_and_gradients

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 5, 4))
LAYERS = {
    "RNN": lambda: nn.RNN(4, 3, 2, batch_first=True),
    "GRU": lambda: nn.GRU(4, 3, batch_first=True, bidirectional=True),
    "LSTM": lambda: nn.LSTM(4, 3, batch_first=True, bidirectional=True),
    "encoder": lambda: nn.TransformerEncoderLayer(4, 2, 6, 0, "gelu", batch_first=True),
}


def with_lengths(layer):
    def call(x, lengths):
        if isinstance(layer, nn.TransformerEncoderLayer):
            return layer(x, None, al.arange(x.shape[-2]) >= lengths[..., None], is_causal=True)
        return layer(x, lengths=lengths)[0]

    return call


@pytest.mark.parametrize("name", LAYERS)
def test_padding_changes_nothing_and_one_graph_serves_every_size(name):
    call = with_lengths(LAYERS[name]().astype(float))
    graph = al.Graph(call(al.input("x", (None, "time", 4), float), al.input("n", (None,), int)))
    program = graph.compile()
    close(program.predict(X, [5, 3])[1:, :3], program.predict(X[1:, :3], [3]))
    close(program.predict(X, [5, 3]), al.vmap(call)(X, np.array([5, 3])).value)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_differentiates_twice(name):
    call = with_lengths(LAYERS[name]().astype(float))
    assert al.gradcheck(lambda x: call(x, np.array([3, 2])), X[:, :3], order=2)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("mask", [[[True, False], [False, False]], [[0, -np.inf], [-np.inf] * 2]])
def test_a_query_that_may_see_nothing_gives_zeros_and_no_nan(mode, mask):
    def attend(x):
        return al.scaled_dot_product_attention(x, x, x, mask)

    close(attend(X[0, :2]).value, [X[0, 0], np.zeros(4)])
    close(value_and_gradients(mode, lambda x: attend(x).sum(), X[0, :2])[1], [[[1] * 4, [0] * 4]])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 3, 2, dropout=0.5),
        lambda: nn.MultiheadAttention(4, 2, dropout=0.5),
    ],
)
def test_dropout_follows_the_mode_eagerly_and_compiled(make):
    layer = make()

    def loss(x):
        return al.sin((layer(x) if isinstance(layer, nn.LSTM) else layer(x, x, x))[0]).sum()

    program, losses = al.compile(loss), []
    for run in (lambda: loss(X).item(), lambda: program.backward(X)):
        al.seed(3)
        losses.append(run())
    evaluated = program.loss(X)
    layer.eval()
    close([losses[1], evaluated], [losses[0], loss(X).item()], 1e-5)
    assert abs(evaluated - losses[0]) > 1e-3


def test_a_padding_row_stays_as_it_is_and_a_frozen_module_gets_no_gradient():
    table, head = nn.Embedding(3, 2, padding_idx=0), nn.Linear(2, 1).requires_grad_(False)
    head(table([0, 1, 0])).sum().backward()
    assert not table.weight.value[0].any() and table.weight.grad.any(1).tolist() == [0, 1, 0]
    assert head.weight.grad is None


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nn.LSTM(4, 3)(X, np.zeros((1, 5, 3))), r"pair \(h, c\)"),
        (lambda: nn.GRU(4, 3)(X, np.zeros((5, 3))), r"needs shape \(1, 5, 3\)"),
        (lambda: nn.GRU(4, 3)(X, lengths=[5, 3]), "batch_first"),
        (lambda: LAYERS["GRU"]()(X, lengths=[6, 3]), "length 6 is not one of"),
        (lambda: nn.GRU(3, 3)(X), "takes 3 features"),
        (lambda: nn.RNN(4, 3)(X[0, 0]), "time, batch, features"),
        (lambda: nn.RNN(4, 3, 1, True), "nonlinearity"),
        (lambda: nn.MultiheadAttention(4, 3), "among 3 heads"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, np.ones((2, 5), bool)), r"shape \(5, 2\)"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X[:, :3], X[:, :3]), "batch_first"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), "not one of 3"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
