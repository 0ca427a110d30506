"""Some rewrites start only above a size that the random graphs do not reach."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.ops.creation import Copy
from tests.support import close


def images(*layers):
    return lambda: [lambda x: x.reshape(-1, 2, 16, 16), *(layer() for layer in layers)]


MODELS = {
    "a weight stored transposed": (80, lambda: [nn.Linear(80, 70), nn.ReLU(), nn.Linear(70, 3)]),
    "a wide layer on few rows": (5, lambda: [nn.Linear(5, 300), nn.ReLU(), nn.Linear(300, 300)]),
    "a wide layer in panels": (1024, lambda: [nn.prune(nn.Linear(1024, 600), 0.5)]),
    "a wide ReLU and many classes": (
        4,
        lambda: [nn.Linear(4, 3000), nn.ReLU(), nn.Linear(3000, 40)],
    ),
    "a small filter, pooled before ReLU": (
        512,
        images(lambda: nn.Conv2d(2, 3, 3, padding=1), nn.ReLU, lambda: nn.MaxPool2d(2), nn.Flatten),
    ),
    "batch norm on transposed images": (
        512,
        images(
            lambda: nn.Conv2d(2, 20, 3),
            lambda: nn.BatchNorm2d(20),
            nn.GELU,
            lambda: nn.AvgPool2d(7),
            nn.Flatten,
        ),
    ),
    "a sparse layer with far-apart columns": (1024, lambda: [nn.prune(nn.Linear(1024, 20), 0.99)]),
}


def history(name, optimize):
    al.seed(0)
    features, layers = MODELS[name]
    model, random = nn.Sequential(*layers()).astype(float), np.random.default_rng(0)
    scores = model(al.input("x", (None, features), float))
    loss = al.softmax_cross_entropy(scores, al.target("y", (None,), int))
    optimizer = optim.Adam(model.parameters(), 0.01, eps=1e-3, max_grad_norm=1)
    program = al.Graph(scores, loss=loss).compile(optimizer, optimize)
    results = []
    for rows in (32, 7, 32):
        X, y = random.normal(size=(rows, features)), random.integers(3, size=rows)
        trace = program.trace(X, y, optimized=optimize)
        results += [trace.gradients[model.parameters()[0]], program.step(X, y), program.predict(X)]
        close(results[-1], model.eval()(X).value)
        for parameter in model.parameters():
            results += [parameter.value, optimizer.state(parameter)["gradient_sum"].value]
        model.parameters()[0].value = model.parameters()[0].value * 0.9
    return results


@pytest.mark.parametrize("name", MODELS)
def test_optimized_training_equals_plain_training(name):
    for optimized, plain in zip(history(name, True), history(name, False), strict=True):
        close(optimized, plain)


@pytest.mark.parametrize("rows", [2, 3, 8, 9])
@pytest.mark.parametrize("outputs", [96, 97, 1000])  # a prime cannot be cut into panels
def test_few_rows_times_a_large_weight(rows, outputs):
    random = np.random.default_rng(0)
    weight, X = random.normal(size=(outputs, 700)), random.normal(size=(rows, 700))
    program = al.Graph(al.linear(al.input("x", (None, 700), float), al.tensor(weight))).compile()
    close(program.predict(X), X @ weight.T)


def test_a_copy_of_far_apart_columns_keeps_every_element():
    x = np.arange(40.0 * 1024).reshape(40, 1024)
    assert np.array_equal(Copy()(al.tensor(x).T).value, x.T)


def test_predictions_follow_training_without_going_stale():
    w = al.parameter(np.zeros((2, 2)))
    program = al.Graph(w.T * 1.0 + 0.5, loss=w.sum()).compile(optim.SGD([w], lr=1))
    for steps in (1, 1, 2, 2, 1, 3):
        for _ in range(steps):
            program.step()
        assert (program.predict() == 0.5 - program.optimizer.steps).all()


def test_the_float32_normal_cdf_is_as_accurate_as_float32():
    x = np.linspace(-12, 12, 20_001, dtype=np.float32)
    close(al.gelu(x).value, al.gelu(x.astype(float)).value, 6e-7)
    far = np.float32([20, 1e3, 1e10, 1e30])
    assert np.array_equal(al.gelu(far).value, far) and not al.gelu(-far).value.any()


@pytest.mark.parametrize("top", [-120, -80, -50, -10, -4, 0, 50, 80, 120])
def test_small_probabilities_keep_their_digits_beside_a_mask(top):
    X = np.float32([[top, top - 1, top - 40, top - 86, -np.inf]])
    x = al.input("x", (None, 4))
    scores = al.concatenate([x, x[:, :1] - np.inf], axis=1)
    p = al.Graph(al.softmax(scores)).compile().predict(X[:, :4])
    np.testing.assert_allclose(p, al.softmax(X.astype(float)).value, rtol=1e-5)


def test_a_compiled_softmax_underflows_no_sooner_than_float32_must():
    program = al.Graph(al.log(al.softmax(al.input("x", (None, 2))))).compile()
    close(program.predict(np.float32([[-4.5, -104], [0, 0]]))[:, 1], [-99.5, -np.log(2)], 1e-3)


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_row_times_a_concatenation_copies_no_part(axis, flipped):
    def product(row, *parts):
        whole = al.concatenate(parts, axis)
        return row @ (whole.swapaxes(1, 2) if flipped else whole)

    random = np.random.default_rng(0)
    parts = np.split(random.normal(size=(8, 96, 96)), [0 if axis else 1, 7], axis)
    data = random.normal(size=(8, 1, 96)), *parts
    program = al.compile(lambda row, a, b, c: product(row, a, b, c))
    close(program.predict(*data), product(*map(al.tensor, data)).value)

    graph = al.Graph(product(*(al.input(f"x{i}", x.shape, float) for i, x in enumerate(data))))
    is_copied = graph.compile().schedule("predict").executable.buffer_bytes > 8 * 96 * 96 * 8
    assert is_copied == (axis == 0)  # matrices of a stack stay whole
