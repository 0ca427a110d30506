"""The native back end gives what NumPy gives, to rounding."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.backends.native import tables
from tests import random_graphs
from tests.support import SAMPLES, close, varying

RANDOM = np.random.default_rng(0)


def native(function, *arrays, optimize=True):
    inputs = [al.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
    return al.Graph(function(*inputs)).compile(None, optimize, backend="native").predict(*arrays)


@pytest.mark.parametrize(("kind", "sample"), SAMPLES.values(), ids=SAMPLES.keys())
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_op_and_its_gradients(kind, sample, dtype, threads):
    arrays, positions = sample.arrays(dtype), varying(kind, sample)

    def results(*given):
        operands = [dict(zip(positions, given)).get(i, x) for i, x in enumerate(arrays)]
        y = kind(**sample.attributes)(*operands)
        if not (given and kind.differentiable and y.dtype.kind == "f"):
            return {"y": y}
        loss = al.square(y).sum() + sum(x.sum() for x in given)
        return {"y": y} | {f"d{i}": x for i, x in enumerate(al.gradients(loss, given))}

    fed = [arrays[i] for i in positions]
    al.seed(1)
    expected = results(*map(al.tensor, fed))
    al.seed(1)
    graph = al.Graph(results(*(al.input(f"x{i}", x.shape, dtype) for i, x in enumerate(fed))))
    al.seed(1)
    for name, actual in graph.compile(backend="native").predict(*fed).items():
        assert actual.dtype == expected[name].dtype
        close(actual, expected[name].value, 1e-4 if dtype == np.float32 else 1e-11)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed, threads):
    random_graphs.check(seed, ["native"])


EDGES = [0, -0.0, 1, -1, 1e-40, 1e-20, -1e-7, 0.3, 9.1, -17, 88.7, 88.8, -87.5, -103, -105, 3e38]
UNARY = ["exp", "tanh", "sigmoid", "gelu", "silu", "elu", "softplus", "relu", "abs", "sign"]
UNARY += ["floor", "sqrt", "log", "log1p", "expm1", "sin"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*UNARY, "maximum", "minimum", "divide", "power", "max", "min"])
def test_nan_infinities_and_tiny_numbers(name, dtype):
    edges = np.array([*EDGES, np.inf, -np.inf, np.nan], dtype)
    pairs, op = np.stack(np.meshgrid(edges, edges), -1), getattr(al, name)

    def function(x):
        x = al.where(x == 42, np.nan, x)  # a program refuses to be fed a NaN
        if name in UNARY:
            return op(x)
        return op(x, -1) if name in ("max", "min") else op(x[..., 0], x[..., 1])

    fed, tiny = np.nan_to_num(pairs, nan=42, posinf=np.inf, neginf=-np.inf), np.finfo(dtype).tiny
    tolerance = 20 * np.finfo(dtype).eps * (50 if name in ("gelu", "power") else 1)
    np.testing.assert_allclose(
        native(function, fed), function(al.tensor(fed)).value, tolerance, tiny
    )


@pytest.mark.parametrize("name", ["log", "log1p"])
def test_the_logarithms_are_within_two_roundings_over_all_floats(name):
    positive = np.arange(1, 0x7F800000, 9973, np.uint32).view(np.float32)
    x = np.append(positive, -positive[positive < 1]) if name == "log1p" else positive
    exact = getattr(np, name)(x.astype(float))
    np.testing.assert_allclose(native(getattr(al, name), x), exact, 2 * 2**-23)


@pytest.mark.parametrize(
    ("name", "limit"), [("exp", 87), ("expm1", 87), ("tanh", 12), ("sigmoid", 80)]
)
def test_the_polynomials_are_within_four_roundings(name, limit):
    sizes = np.concatenate([np.linspace(0, limit, 200_000), np.geomspace(1e-30, 1, 50_000)])
    x, function = np.concatenate([sizes, -sizes]).astype(np.float32), getattr(al, name)
    np.testing.assert_allclose(native(function, x), function(x.astype(float)).value, 4 * 2**-23)


@pytest.mark.parametrize("function", [al.softmax, al.log_softmax, lambda x: al.logsumexp(x, -1)])
def test_softmax_keeps_its_limits_and_its_digits(function):
    for row in [np.inf, 0, 1], [-np.inf] * 3, [-np.inf, 2, 1], [0, -18, -18], [3e38, -3e38, 0]:
        x = np.float32([row, [1, 2, 3]])
        exact = function(x.astype(float)).astype(np.float32)
        np.testing.assert_allclose(native(function, x), exact.value, 1e-6)


@pytest.mark.parametrize("seed", range(150))
def test_products_of_any_shape_and_layout(seed, threads):
    random = np.random.default_rng(seed)
    m, k, n = random.choice([1, 2, 3, 4, 5, 15, 16, 17, 33, 70, 130], 3)
    stacks = [(), (2, 1), (1, 3)] if seed % 3 == 0 else [()]
    dtype = np.float64 if seed % 5 == 0 else np.float32
    views = [lambda x: x, lambda x: x.mT, lambda x: x[..., ::-1, :], lambda x: x[..., 1:]]

    def operand(rows, columns):
        kind, stack = random.integers(4), stacks[random.integers(len(stacks))]
        shape = (columns, rows) if kind == 1 else (rows, columns + (kind == 3))
        return views[kind], random.normal(size=(*stack, *shape)).astype(dtype)

    (f, a), (g, b) = operand(m, k), operand(k, n)
    close(native(lambda a, b: f(a) @ g(b), a, b), f(a) @ g(b), 1e-4)


@pytest.mark.parametrize("zeros", [0.85, 0.99])
def test_a_sparse_layer_at_any_batch_size_and_after_a_load(zeros, threads):
    layer, other = (nn.prune(nn.Linear(150, 130), zeros) for _ in range(2))
    program = al.compile(layer, backend="native")
    for state in layer.state_dict(), other.state_dict():
        layer.load_state_dict(state)
        for rows in 1, 3, 8, 13, 32, 70:
            x = RANDOM.standard_normal((rows, 150), np.float32)
            close(program.predict(x), layer(x).value, 1e-5)
    assert "sparse_matmul" in program.schedule().source


class Last(nn.Module):
    def __init__(self, layer):
        self.layer = layer

    def forward(self, x):
        return self.layer(x, lengths=(x[..., 0] > -1).sum(0))[0]


MODELS = {
    "LSTM": ((6, 5, 3), lambda: Last(nn.LSTM(3, 20, 2, dropout=0.2, bidirectional=True))),
    "GRU": ((6, 5, 3), lambda: Last(nn.GRU(3, 4))),
    "encoder": ((6, 5, 8), lambda: nn.TransformerEncoderLayer(8, 2, 40, activation="gelu")),
    "images": (
        (5, 2, 9, 9),
        lambda: nn.Sequential(
            *(nn.Conv2d(2, 4, 3, 1, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU()),
            *(nn.MaxPool2d(3, 2), nn.ConvTranspose2d(4, 2, 4, 2, 1), nn.AvgPool2d(2)),
        ),
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("optimize", [True, False])
def test_a_model_trains_alike_even_in_short_stretches(name, optimize, threads, monkeypatch):
    monkeypatch.setattr(tables, "STRETCH", 20_000)
    (shape, make), states = MODELS[name], []
    x = RANDOM.standard_normal(shape, np.float32)
    for backend in ("numpy", "native"):
        al.seed(0)
        model = make()
        optimizer = optim.SGD(model.parameters(), 0.5, 0.9)
        program = al.compile(
            model, lambda y: al.sin(y).mean(), optimizer, optimize=optimize, backend=backend
        )
        for _ in range(4):
            program.step(x)
        states.append(model.state_dict())
    for key, expected in states[0].items():
        close(states[1][key], expected, 1e-4)


def test_a_loop_that_is_left_to_numpy_may_lie_in_another():
    def sorted_sums(x):
        def outer(c, rows):
            return al.scan(lambda c, row: (al.sort(c + row), None), c, rows)

        return al.scan(outer, al.zeros(3), x)[0]

    x = RANDOM.standard_normal((2, 4, 3), np.float32)
    close(native(sorted_sums, x), sorted_sums(x).value, 1e-6)
