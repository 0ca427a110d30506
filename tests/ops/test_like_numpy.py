"""The ops that NumPy has too, on shapes and settings that their samples leave out."""

import numpy as np
import pytest
import scipy.sparse

import autograd_lab as al
from tests.support import MODES, close, value_and_gradients

RANDOM = np.random.default_rng(0)
CALLS = [
    lambda lib, x: lib.stack(lib.split(x, 2, 1)),
    lambda lib, x: lib.concatenate(lib.split(x, [1, -1], 1)[::-1], 1),
    lambda lib, x: lib.flip(x, (0, -1)),
    lambda lib, x: lib.roll(x, (7, -5, 1), (1, 0, 1)),
    lambda lib, x: lib.roll(x, 5) + lib.roll(x, 1, (0, 1)),
    lambda lib, x: lib.tile(x, (2, 1, 3, 1)),
    lambda lib, x: lib.tile(x[0, 0], (x.shape[0], 1)),
    lambda lib, x: lib.repeat(x, 2, 1) + lib.repeat(x, [2], 1),
    lambda lib, x: lib.repeat(x, [0, 2, 1], -1),
    lambda lib, x: lib.tril(x, -1) - lib.triu(x, 2) + lib.tril(x > 0),
    lambda lib, x: lib.take_along_axis(x, lib.argsort(x[:, :, :1], 1), 1),
    lambda lib, x: lib.sort(x, 1) + lib.sort(x, None).reshape(x.shape),
    lambda lib, x: x[lib.arange(x.shape[0]), x[:, :, 0].argmin(1)],
    lambda lib, x: x.prod((0, 1)) + x.prod(),
    lambda lib, x: x.cumsum(1) + x.cumsum().reshape(x.shape),
    lambda lib, x: (x > 1).any(1) * 2 + (x > -1).all(1) + (x > 0).cumsum(1)[:, -1],
    lambda lib, x: x // 0.3 + x % -0.7 + 2 % x + 2 // x + x.round(1) + lib.floor(x) * lib.sign(x),
    lambda lib, x: lib.arange(1, x.shape[1], 0.5) + lib.arange(x.shape[1], 0, -3).sum(),
    lambda lib, x: lib.einsum("btd,bsd->bts", x, x),
    lambda lib, x: lib.einsum("...d,...d->...", x, x[:1]),
    lambda lib, x: lib.einsum("btd,bse,ed,t,s", x, x, x[0, :3], x[0, :, 0], x[0, :, 1]),
    lambda lib, x: lib.einsum("bii->b", x @ x.mT) + lib.einsum("btd, ->b", x, x[0, 0, 0]),
    lambda lib, x: lib.linalg.norm(x, axis=(1, 2)) + lib.linalg.norm(x, np.inf, (2, 1)),
    lambda lib, x: sum(lib.linalg.norm(x, p, 1, True) for p in (0, 1, 2, 0.5, -1, -np.inf)),
    lambda lib, x: lib.linalg.solve(x.mT @ x + lib.eye(3), x[0, 0]),
    lambda lib, x: lib.linalg.inv(x @ x.mT + lib.eye(x.shape[1])),
    lambda lib, x: lib.linalg.cholesky(x.mT @ x + lib.eye(3)),
    lambda lib, x: sum(lib.linalg.slogdet(x[:, :3])),
]


@pytest.mark.parametrize("call", CALLS, ids=map(str, range(len(CALLS))))
def test_eager_and_one_graph_for_all_sizes_give_what_numpy_gives(call):
    x = al.input("x", (None, "time", 3), float)
    y = call(al, x)
    slope = al.gradients(al.sin(y * 1.0).sum() + x.sum(), x)
    program = al.Graph({"y": y, "slope": slope}).compile()
    for shape in (2, 4, 3), (1, 6, 3), (3, 8, 3):
        data = RANDOM.normal(size=shape)
        results = program.predict(data)
        close(call(al, al.tensor(data)).value, call(np, data))
        close(results["y"], call(np, data))
        close(results["slope"], al.grad(lambda x: al.sin(call(al, x) * 1.0).sum() + x.sum())(data))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("stairs", [al.sign, al.floor, al.round, lambda x: x // 0.3])
def test_a_staircase_has_a_gradient_of_zeros(mode, stairs):
    close(value_and_gradients(mode, lambda x: stairs(x).sum(), [0.4, -2.2])[1], [[0, 0]])
    close(
        al.hessian(lambda x: (stairs(x) * x * x).sum())(np.array([2.0])),
        [[2 * stairs(al.tensor(2.0)).item()]],
    )


def test_a_product_has_its_derivatives_at_zeros_and_where_it_underflows():
    close(al.grad(al.prod)(np.array([0.0, 2, 3, 4, 5])), [120, 0, 0, 0, 0])
    close(al.hessian(al.prod)(np.array([0.0, 0, 3])), [[0, 3, 0], [3, 0, 0], [0, 0, 0]])
    assert al.jacobian(al.hessian(al.prod))(np.zeros(3))[0, 1, 2] == 1
    assert al.grad(al.prod)(np.array([1e-200, 1e-200])).tolist() == [1e-200] * 2


def test_topk_puts_a_nan_first_and_keeps_the_order_of_ties():
    assert al.topk([1, 3, np.nan, 3], 3).indices.tolist() == [2, 1, 3]
    assert al.topk(np.uint8([0, 255, 7]), 2).values.tolist() == [255, 7]


def test_long_sums_and_extreme_inputs_keep_their_digits():
    assert al.cumsum(np.ones(5000, np.float16))[-1].item() == 5000
    x = al.parameter(np.float32([-np.inf, -1e30, 1e30]))
    close((al.silu(x) + al.elu(x)).value, np.float32([-1, -1, 2e30]))
    close(al.grad(lambda x: (al.silu(x) + al.elu(x)).sum())(x.value[1:]), [0, 2])
    close(al.grad(al.linalg.norm)(np.zeros(2)), [0, 0])
    half = np.float16([[300, 400, -300]])
    for f in (al.linalg.norm, lambda x: al.rms_norm(x, 3), lambda x: al.layer_norm(x, 3)):
        assert f(half).dtype == np.float16
        close(f(half).value, f(half.astype(float)).value, 2e-3)
    assert np.isnan(al.elu(np.nan).item())


def test_einsum_multiplies_a_chain_in_its_cheapest_order():
    a, v = al.input("a", (200, 200)), al.input("v", (200,))
    schedule = al.Graph(al.einsum("ij,jk,k->i", a, a, v)).compile().schedule()
    assert schedule.flops == 2 * 2 * 200**2


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.coo_matrix])
@pytest.mark.parametrize("shape", [(150,), (150, 3), (2, 150, 3)])
def test_a_sparse_matrix_times_a_tensor_is_the_dense_product(mode, kind, shape):
    dense = RANDOM.normal(size=(140, 150)) * (RANDOM.random((140, 150)) < 0.02)
    data = RANDOM.normal(size=shape)
    ours, expected = (
        value_and_gradients(mode, lambda h, a=a: al.sin(a @ h).sum(), data)
        for a in (kind(dense), dense)
    )
    close(ours[0], expected[0])
    close(ours[1], expected[1])


def test_a_program_follows_a_sparse_matrix_that_is_changed():
    a = scipy.sparse.csr_array(np.eye(2))
    program, h = al.compile(lambda h: a @ h), np.ones((2, 1), np.float32)
    assert program.predict(h).dtype == np.float32
    a.data *= 2
    assert program.predict(h).tolist() == [[2], [2]]


M = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: al.zeros(2, 3), "one tuple"),
        (lambda: al.arange(0, 3, 0), "zero"),
        (lambda: al.tensor([4]) // 0, "by zero"),
        (lambda: al.split(M, 2, 1), "number of parts"),
        (lambda: al.repeat(M, [1, 2], 1), "each of the 3"),
        (lambda: al.take_along_axis(M, [0, 1], 1), "as many axes"),
        (lambda: al.take_along_axis(M, [[3], [0]], 1), "out of bounds"),
        (lambda: al.scatter_add(M, 0, [2], M[:1]), "out of bounds"),
        (lambda: al.scatter_add(M, 0, [0, 1, 1], M), "for each place"),
        (lambda: al.tile(M, -1), "negative"),
        (lambda: al.repeat(M, -1), "negative"),
        (lambda: al.roll(M, 0.5), "whole numbers"),
        (lambda: al.conv1d(M, np.ones((1, 1, 2))), "signals have 2"),
        (lambda: al.conv1d(M, np.ones((1, 2, 4))), "filter that spans 4"),
        (lambda: scipy.sparse.csr_array(M) * al.parameter(M), "off from the graph"),
        (lambda: scipy.sparse.csr_array(M).maximum(al.parameter(M)), "off from the graph"),
        (lambda: al.topk(M, 4), "no 4 largest"),
        (lambda: al.einsum("ij,jk", M, M), "j have sizes 3 and 2"),
        (lambda: al.einsum("ijk->i", M), "letter to each axis"),
        (lambda: al.einsum("ij->k", M), "also in an operand"),
        (lambda: al.einsum("ij,jk", M), "2 operand"),
        (lambda: al.linalg.inv(M), "square"),
        (lambda: al.linalg.inv(M.T @ M), "singular"),
        (lambda: al.linalg.cholesky([[2.0, 0], [1, 2]]), "symmetric"),
        (lambda: al.linalg.norm(M, 2), "ord=2 over 2 axes"),
        (lambda: scipy.sparse.csr_array(M) @ al.tensor(M), "inner sizes"),
        (lambda: al.softmax_cross_entropy(M, [0, -100]), "ignore_index=-100"),
        (lambda: al.softmax_cross_entropy(M, [0, 5], ignore_index=-1, weight=M[0]), "label 5"),
        (lambda: al.softmax_cross_entropy(M, [0, 1], weight=[1, 2]), "each of 3 classes"),
        (lambda: al.scaled_dot_product_attention(M, M, M, [[1, 0]]), "mask == 1"),
        (lambda: al.interpolate(M, 4), "batch, channels"),
        (lambda: al.conv_transpose2d(M[None], M[None, None], output_padding=1), "less than"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises((ValueError, TypeError, ZeroDivisionError), match=cause):
        call()
