import numpy as np
import pytest
import scipy.sparse

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import classifier, close

RANDOM = np.random.default_rng(0)


def weights(density, shape=(160, 140), dtype=np.float32):
    return (RANDOM.normal(size=shape) * (RANDOM.random(shape) < density)).astype(dtype)


@pytest.mark.parametrize("density", [0, 0.02, 0.5])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_array, scipy.sparse.coo_matrix])
def test_it_equals_the_dense_layer_for_any_leading_axes(density, form):
    weight, bias = weights(density, dtype=float), al.parameter(RANDOM.normal(size=160))
    for leading in [(), (1,), (2, 3)]:
        x = al.parameter(RANDOM.normal(size=(*leading, 140)))
        sparse = al.sparse_linear(x, form(weight), bias, -1.0, 2.0)
        dense = al.clip(al.linear(x, weight, bias), -1.0, 2.0)
        close(sparse.value, dense.value)
        close(al.Graph(sparse).compile().predict(), dense.value)
        for ours, theirs in zip(*(al.gradients(y.sum(), [x, bias]) for y in (sparse, dense))):
            close(ours.value, theirs.value)


def test_repeated_entries_add_up():
    weight = scipy.sparse.coo_array(([1.0, 2.0], ([0, 0], [1, 1])), (1, 2))
    assert al.sparse_linear([0.0, 1.0], weight).item() == 3


@pytest.mark.parametrize(("density", "kernel"), [(0.01, "csr_matmul"), (0.5, "densify")])
def test_the_schedule_shows_the_kernel_and_sees_new_values(density, kernel):
    layer = nn.SparseLinear(weights(density))
    program = al.Graph(layer(al.input("x", (None, 140)))).compile()
    assert {step.op for step in program.schedule("predict")} & {"csr_matmul", "densify"} == {kernel}
    for rows in (1, 5, 1):
        X = RANDOM.standard_normal((rows, 140), np.float32)
        close(program.predict(X), X @ layer.to_dense().T, 1e-4)
        layer.values.value = layer.values.value * -0.5


@pytest.mark.parametrize(("rows", "kernel"), [(1, "densify"), (2, "csr_matmul")])
def test_a_single_row_needs_more_zeros_for_the_sparse_kernel(rows, kernel):
    layer = nn.prune(nn.Linear(140, 160), 0.95)
    program = al.Graph(layer(al.input("x", (None, 140)))).compile()
    assert kernel in {step.op for step in program.schedule("predict", batch=rows)}
    X = RANDOM.standard_normal((rows, 140), np.float32)
    close(program.predict(X), layer(X).value, 1e-6)


def test_float16_activations_accumulate_in_float32():
    x = np.ones((1, 4096), np.float16)
    y = al.sparse_linear(x, np.ones((1, 4096), np.float32), np.zeros(1, np.float32))
    assert y.dtype == np.float16 and y.item() == 4096  # a float16 sum would stall at 2048


W = np.eye(2, dtype=np.float32)
X = np.ones((1, 2), np.float32)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((X, W, None, 1.0, 0.0), "cannot be above"),
        ((X, W, None, np.nan), "NaN"),
        ((X, W, None, 0, np.nan), "NaN"),
        ((X, al.input("w", (2, 2))), "static"),
        ((X, al.parameter(W)), "SparseLinear"),
        ((X, W, al.input("b", (2,))), "static"),
        ((X.astype(np.float16), W.astype(np.float16)), "float16 weight"),
        ((X, W.astype(float)), "float64 weight"),
        ((X, W, np.ones(2)), "float64 bias"),
        ((X, W[0]), r"\(out, in\)"),
        ((X, np.ones((2, 3), np.float32)), "inputs end in 3"),
        ((X, W, np.ones(3, np.float32)), r"bias is \(2,\)"),
    ],
)
def test_every_check_happens_at_definition(arguments, cause):
    x, *others = arguments
    with pytest.raises(ValueError, match=cause):
        al.sparse_linear(al.input("x", (None, 2), x.dtype), *others)


@pytest.mark.parametrize("sparsity", [0.5, 0.99])
@pytest.mark.parametrize("rule", [optim.SGD, optim.RMSprop, optim.Adam, optim.AdamW])
def test_pruned_weights_stay_zero(rule, sparsity):
    dense = nn.Linear(140, 160)
    layer = nn.prune(dense, sparsity)
    before = layer.to_dense()
    assert (before == 0).mean() == sparsity
    assert np.abs(before[before != 0]).min() >= np.abs(dense.weight.value[before == 0]).max()
    program = classifier(layer, 140, rule(layer.parameters(), lr=0.1, weight_decay=0.1))
    program.step(RANDOM.normal(size=(4, 140)), [0, 1, 2, 3])
    assert np.array_equal(layer.to_dense() != before, before != 0)


@pytest.mark.parametrize("rows", [1, 6])
def test_a_loaded_state_brings_its_own_pattern(rows):
    first, second = (nn.prune(nn.Linear(140, 160), 0.99) for _ in range(2))
    program = al.Graph(second(al.input("x", (None, 140)))).compile()
    x = RANDOM.standard_normal((rows, 140), np.float32)
    second.values.value = first.values.value  # so that only the positions are new
    program.predict(x)
    second.load_state_dict(first.state_dict())
    close(program.predict(x), first(x).value, 1e-6)
    with pytest.raises(al.ShapeError, match="positions"):
        second.load_state_dict(first.state_dict() | {"positions": first.positions.value + 10**6})


def test_a_pruned_digits_model_stays_within_two_points():
    data = al.datasets.digits()
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))

    def train():
        program = classifier(model, 64, optim.Adam(model.parameters(), lr=0.003))
        return al.Trainer(program, data.train, data.test).fit(25)["test_accuracy"][-1]

    dense = train()
    model[0], model[2] = nn.prune(model[0], 0.9), nn.prune(model[2], 0.9)
    assert dense > 0.96 and train() > dense - 0.02


@pytest.mark.parametrize("size", [8, 128])
@pytest.mark.parametrize("rows", [1, 2])
def test_a_program_sees_new_positions_under_the_same_values(size, rows):
    weight = np.diag(np.arange(1.0, size + 1))
    layer, X = nn.SparseLinear(weight), RANDOM.standard_normal((rows, size))
    program = al.Graph(layer(al.input("x", (None, size), float))).compile()
    program.predict(X)
    layer.positions.value = nn.SparseLinear(weight[:, ::-1]).positions.value
    close(program.predict(X), X @ weight[:, ::-1].T)
