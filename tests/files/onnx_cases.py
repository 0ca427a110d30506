"""The ops, layers and loops that the ONNX tests send out and read back."""

import numpy as np

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.ops.draws import Draw
from tests.support import SAMPLES, varying

NOT_IN_ONNX = {"solve", "inv", "slogdet", "sign_of_det", "cholesky"}
REPEATABLE = {
    name: (kind, sample)
    for name, (kind, sample) in SAMPLES.items()
    if not (kind.name == "dropout" and sample.attributes["training"])
    if not issubclass(kind, Draw) and kind.name not in NOT_IN_ONNX
}


def fed_call(kind, sample, dtype):
    arrays = sample.arrays(dtype)
    fed = {f"x{i}": arrays[i] for i in varying(kind, sample)}
    inputs = {name: al.input(name, array.shape, dtype) for name, array in fed.items()}
    operands = [inputs.get(f"x{i}", array) for i, array in enumerate(arrays)]
    return kind(**sample.attributes)(*operands), inputs, fed


def on(*shape, dtype=np.float32):
    return lambda layer: layer(al.input("x", shape, dtype))


def with_state(layer):
    """A stacked, bidirectional, batch-first layer, with a first state and with lengths."""
    h = al.input("h", (4, None, 2))
    first = (h, -h) if isinstance(layer, nn.LSTM) else h
    lengths = al.input("lengths", (None,), int)
    return layer(al.input("x", (None, "time", 4)), first, lengths=lengths)


def masks():
    return al.input("padding", (None, "time"), bool), al.input("pairs", ("time", "time"))


def self_attention(layer):
    x, (padding, pairs) = al.input("x", ("time", None, 4)), masks()
    return layer(x, x, x, padding, attn_mask=pairs)


def cross_attention(layer):
    memory = al.input("memory", (None, 2, 3))
    return layer(al.input("x", (None, "time", 4)), memory, memory, is_causal=True)


def encoding(layer):
    padding, pairs = masks()
    return layer(al.input("x", (None, "time", 4)), pairs > 1, padding)


ROWS, SIGNALS, IMAGES = on(None, 4), on(None, 4, "time"), on(None, 4, "time", 6)
SEQUENCES = on("time", None, 4)
DEEP = {"num_layers": 2, "batch_first": True, "bidirectional": True, "dropout": 0.5}
PLAIN = ["ELU", "GELU", "Identity", "LeakyReLU", "LogSoftmax", "ReLU", "Sigmoid", "SiLU"]
PLAIN += ["Softmax", "Softplus", "Tanh", "Dropout"]
# How to make each layer, and how to call it.
MODELS = {
    **{name: (getattr(nn, name), ROWS) for name in PLAIN},
    "AdaptiveAvgPool2d": (lambda: nn.AdaptiveAvgPool2d(2), IMAGES),
    "AvgPool2d": (lambda: nn.AvgPool2d(2), IMAGES),
    "BatchNorm1d": (lambda: nn.BatchNorm1d(4), ROWS),
    "BatchNorm2d": (lambda: nn.BatchNorm2d(4), IMAGES),
    "Conv1d": (lambda: nn.Conv1d(4, 2, 2, 2, 1, groups=2), SIGNALS),
    "Conv2d": (lambda: nn.Conv2d(4, 2, 2), IMAGES),
    "ConvTranspose2d": (lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2), IMAGES),
    "Embedding": (lambda: nn.Embedding(3, 2), on(None, "time", dtype=int)),
    "Flatten": (nn.Flatten, IMAGES),
    "GroupNorm": (lambda: nn.GroupNorm(2, 4), IMAGES),
    "LayerNorm": (lambda: nn.LayerNorm(4), SEQUENCES),
    "Linear": (lambda: nn.Linear(4, 2), SEQUENCES),
    "MaxPool2d": (lambda: nn.MaxPool2d(2), IMAGES),
    "RMSNorm": (lambda: nn.RMSNorm(4), SEQUENCES),
    "Sequential": (lambda: nn.Sequential(nn.Linear(4, 2), nn.Tanh()), ROWS),
    "SparseLinear": (lambda: nn.prune(nn.Linear(4, 3), 0.5), ROWS),
    "Upsample": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), IMAGES),
    "RNNCell": (lambda: nn.RNNCell(4, 2), ROWS),
    "GRUCell": (lambda: nn.GRUCell(4, 2), ROWS),
    "LSTMCell": (lambda: nn.LSTMCell(4, 2), ROWS),
    "RNN": (lambda: nn.RNN(4, 2, nonlinearity="relu"), SEQUENCES),
    "GRU": (lambda: nn.GRU(4, 2, bias=False), on("time", 4)),
    "LSTM": (lambda: nn.LSTM(4, 2), SEQUENCES),
    "deep RNN": (lambda: nn.RNN(4, 2, **DEEP), with_state),
    "deep GRU": (lambda: nn.GRU(4, 2, **DEEP), with_state),
    "deep LSTM": (lambda: nn.LSTM(4, 2, **DEEP), with_state),
    "MultiheadAttention": (lambda: nn.MultiheadAttention(4, 2, 0.5), self_attention),
    "cross attention": (
        lambda: nn.MultiheadAttention(4, 2, kdim=3, vdim=3, batch_first=True),
        cross_attention,
    ),
    "TransformerEncoderLayer": (
        lambda: nn.TransformerEncoderLayer(4, 2, 6, batch_first=True),
        encoding,
    ),
}


def output_of(case):
    """All that the layer returns, in one vector."""
    make, call = case
    al.seed(0)

    def flat(result):
        is_tensor = isinstance(result, al.Tensor)
        return result.reshape(-1) if is_tensor else al.concatenate([flat(x) for x in result])

    return flat(call(make()))


def feeds_for(output):
    """Data for its inputs, at two sets of sizes. The first sample's keys are all padding."""
    random, inputs = np.random.default_rng(0), al.Graph(output).compile().placeholders
    for sizes in {"batch": 1, "time": 2}, {"batch": 3, "time": 5}:
        fed = {}
        for name, x in inputs.items():
            shape = [sizes.get(str(size), size) for size in x.shape]
            floats = x.dtype.kind == "f"
            data = random.normal(size=shape) if floats else random.integers(3, size=shape)
            fed[name] = data.astype(x.dtype)
        if "padding" in fed:
            fed["padding"][0] = True
        yield fed


WEIGHT = np.random.default_rng(1).normal(size=(3, 3))


def advance(h, row):
    h = al.tanh(h @ WEIGHT + row)
    return h, h


def nested(x):
    weight = al.parameter(WEIGHT)

    def outer(h, rows):
        last, hs = al.scan(lambda c, row: advance(c @ weight, row), h, rows, reverse=True)
        return last, hs

    return al.scan(outer, x[0, 0], x)[1]


def with_a_branch(h, row):
    return al.cond(row.sum() > 0, advance, lambda h, row: (-h, row), h, row)


def with_layers(x):
    layers = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout()).astype(float)
    return al.scan(lambda h, row: al.checkpoint(advance)(layers(h), row), x[0], x)[1]


LOOPS = {
    "nested": nested,
    "backward": lambda x: al.scan(advance, x[0], x, reverse=True)[1],
    "only a carry": lambda x: al.scan(advance, x[0], x, reverse=True)[0],
    "no carry": lambda x: al.scan(lambda _, row: (None, row / row.shape[0]), None, x)[1],
    "no sequence": lambda x: al.scan(lambda h, _: advance(h, 1), x[0], None, length=x.shape[0])[1],
    "no rows": lambda x: sum(y.sum() for y in al.scan(advance, x[0], np.zeros((0, 3)))),
    "scalars": lambda x: al.scan(lambda c, n: (c + n, (c, n)), 0.0, x.sum((1, 2)))[1][0],
    "a branch inside": lambda x: al.scan(with_a_branch, x[0], x)[1],
    "on a branch": lambda x: al.cond(x[0, 0, 0] > 0, nested, al.negative, x),
    "in a checkpoint": al.checkpoint(lambda x: al.scan(advance, x[0], x)[1]),
    "with layers": with_layers,
}
