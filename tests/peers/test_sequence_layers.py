"""Recurrent and attention layers load PyTorch's weights, and give its values and gradients."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn.utils import rnn

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.core.trees import leaves
from tests.support import MODES, close

RANDOM = np.random.default_rng(0)
every_mode = pytest.mark.parametrize("mode", [*MODES, "by hand"])


def compare(mode, name, settings, call, *arrays, theirs_call=None):
    """`call(layer, *tensors)` serves both libraries. The first array gets a gradient too."""
    ours, theirs = getattr(nn, name)(**settings).astype(float), getattr(torch.nn, name)(**settings)
    for parameter in theirs.double().parameters():  # biases that start at zero would hide a slip
        parameter.data += 0.1 * torch.randn_like(parameter)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    twins = [torch.tensor(x, requires_grad=not i) for i, x in enumerate(arrays)]
    expected = [x for _, x in leaves((theirs_call or call)(theirs, *twins)) if x is not None]
    sum(x.sin().sum() for x in expected).backward()

    shift = al.parameter(np.zeros(arrays[0].shape))

    def model(first, *others):
        outputs = [x for _, x in leaves(call(ours, first + shift, *others)) if x is not None]
        return {"outputs": outputs, "loss": sum(al.sin(x).sum() for x in outputs)}

    if mode == "eager":
        (result := model(*map(al.tensor, arrays)))["loss"].backward()
        outputs = [x.value for x in result["outputs"]]
    elif mode == "by hand":
        result = model(*(al.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)))
        program = al.Graph(dict(zip("abc", result["outputs"])), loss=result["loss"]).compile()
        feeds = {name: arrays[int(name[1:])] for name in program.feeds}  # a GRU has no cell
        outputs = program.predict(feeds).values()
        program.backward(feeds)
    else:
        program = al.compile(lambda x: model(x, *arrays[1:]), optimize=mode == "optimized")
        outputs = program.predict(arrays[0])["outputs"]
        program.backward(arrays[0])
    for actual, wanted in zip(outputs, expected, strict=True):
        close(actual, wanted.detach())
    close(shift.grad, twins[0].grad)
    for actual, wanted in zip(ours.parameters(), theirs.parameters(), strict=True):
        close(actual.grad, wanted.grad)


def state(name, h, c):
    return (h, c) if name.startswith("LSTM") else h


@every_mode
@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize(
    ("batch", "settings"),
    [
        ((2,), {}),
        ((), {"num_layers": 2, "bias": False, "batch_first": True}),
        ((5,), {"num_layers": 2, "bidirectional": True, "batch_first": True}),
    ],
)
def test_a_recurrent_layer(mode, name, batch, settings):
    count = settings.get("num_layers", 1) * (1 + settings.get("bidirectional", False))
    x, (h, c) = RANDOM.normal(size=(5, *batch, 3)), RANDOM.normal(size=(2, count, *batch, 4))
    settings = {"input_size": 3, "hidden_size": 4, **settings}
    settings |= {"nonlinearity": "relu"} if name == "RNN" and not batch else {}
    compare(mode, name, settings, lambda layer, x: layer(x), x)
    compare(mode, name, settings, lambda layer, h, x, c: layer(x, state(name, h, c)), h, x, c)


@every_mode
@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_lengths_do_what_packing_does(mode, name):
    def packed(layer, x, lengths):
        outputs, final = layer(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return rnn.pad_packed_sequence(outputs, True, total_length=6)[0], final

    x, lengths = RANDOM.normal(size=(3, 6, 2)), np.array([2, 5, 1])
    x[0, 2:] = np.nan if mode == "eager" else 1e6
    sizes = {"input_size": 2, "hidden_size": 3, "num_layers": 2}
    settings = sizes | {"batch_first": True, "bidirectional": True}
    call = lambda layer, x, lengths: layer(x, lengths=lengths)  # noqa: E731
    compare(mode, name, settings, call, x, lengths, theirs_call=packed)


@every_mode
@pytest.mark.parametrize("name", ["RNNCell", "GRUCell", "LSTMCell"])
@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_a_cell(mode, name, shape):
    sizes = {"input_size": 3, "hidden_size": 4}
    compare(mode, name, sizes, lambda cell, x: cell(x, cell(2 * x)), RANDOM.normal(size=shape))


PADDING = np.array([[False] * 4, [False, False, True, True]])
FUTURE = np.triu(np.ones((4, 4), bool), 1)


@every_mode
@pytest.mark.parametrize(
    ("batch_first", "padding", "pairs"),
    [
        *itertools.product([False, True], [PADDING], [FUTURE]),
        (True, -1e3 * PADDING, RANDOM.normal(size=(6, 4, 4))),
    ],
)
def test_self_attention_with_masks(mode, batch_first, padding, pairs):
    def call(layer, x, padding, pairs):
        return layer(x, x, x, padding, attn_mask=pairs, average_attn_weights=batch_first)

    x = RANDOM.normal(size=(2, 4, 6) if batch_first else (4, 2, 6))
    settings = {"embed_dim": 6, "num_heads": 3, "batch_first": batch_first}
    compare(mode, "MultiheadAttention", settings, call, x, padding, pairs)


@every_mode
@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("settings", [{}, {"kdim": 3, "vdim": 5, "bias": False}])
def test_cross_attention(mode, batch, settings):
    widths = (2, 6), (4, settings.get("kdim", 6)), (4, settings.get("vdim", 6))
    arrays = [RANDOM.normal(size=(length, *batch, width)) for length, width in widths]
    settings = {"embed_dim": 6, "num_heads": 2, **settings}
    compare(mode, "MultiheadAttention", settings, lambda layer, *xs: layer(*xs), *arrays)


@every_mode
@pytest.mark.parametrize(
    "settings", [{}, {"norm_first": True, "activation": "gelu", "bias": False}]
)
def test_an_encoder_layer_even_where_a_whole_sequence_is_padding(mode, settings):
    settings = {"d_model": 6, "nhead": 2, "dim_feedforward": 5, "dropout": 0.0, **settings}
    compare(
        mode,
        "TransformerEncoderLayer",
        settings,
        lambda layer, x, padding, _: layer(x, None, padding, is_causal=True),
        RANDOM.normal(size=(4, 3, 6)),
        np.array([*PADDING, [True] * 4]),
        FUTURE,
        theirs_call=lambda layer, x, padding, future: layer(x, future, padding),
    )
