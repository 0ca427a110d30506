"""Each model is written once, for a library `m` and its transforms `t`."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autograd_lab as al
from tests.support import close

RANDOM = np.random.default_rng(0)
W, H, XS = RANDOM.normal(size=(3, 3)), RANDOM.normal(size=(2, 3)), RANDOM.normal(size=(4, 2, 3))
JAX = SimpleNamespace(
    scan=lambda f, init, xs, reverse=False: jax.lax.scan(f, init, xs, reverse=reverse),
    checkpoint=jax.checkpoint,
    vmap=jax.vmap,
    cond=jax.lax.cond,
    grad=jax.grad,
    jacobian=jax.jacobian,
)


def recurrent(m, t, w, h, xs, reverse=False):
    def advance(carry, x):
        h, c = carry
        c = c * m.cos(h @ w) + x
        return (m.tanh(c), c), (c * h).sum()

    (h, _), ys = t.scan(advance, (h, h * h), xs, reverse)
    return m.sin(ys * np.arange(4)).sum() + h.sum()


def backwards(m, t, w, h, xs):
    return recurrent(m, t, w, h, xs, reverse=True)


def checkpointed(m, t, w, h, xs):
    layer = t.checkpoint(lambda v: m.tanh(v @ w) * h)
    return t.checkpoint(lambda v: m.sin(layer(layer(v))))(xs).sum()


def mapped(m, t, w, h, xs):
    rows = t.vmap(lambda x, row: m.tanh(x @ w @ row), (1, 0), 1)(xs, h)
    return m.sin(rows * np.arange(2)).sum()


def per_sample_slopes(m, t, w, h, xs):
    slopes = t.vmap(t.grad(lambda w, x: m.tanh(x @ w * h).sum()), (None, 0))(w, xs)
    return m.sin(slopes).sum()


def branching_by_sample(m, t, w, h, xs):
    def one(x):
        return t.cond(x.sum() > 0, lambda v: m.tanh(v @ w), lambda v: v * h, x)

    return m.sin(t.vmap(one)(xs)).sum()


def mapped_scan(m, t, w, h, xs):
    def one(h, rows):
        return t.scan(t.checkpoint(lambda v, x: (m.tanh(w @ v + x), v)), h, rows)[1]

    return m.sin(t.vmap(one, (0, 1))(h, xs)).sum()


def scanned_map(m, t, w, h, xs):
    def advance(h, x):
        h = t.vmap(lambda v, row: t.cond(row[0] > 0, m.sin, lambda u: u @ w, v + row))(h, x)
        return m.tanh(h), None

    return t.checkpoint(lambda h: t.scan(advance, h, xs)[0])(h).sum()


def with_jacobian(m, t, w, h, xs):
    def last(w):
        return t.scan(lambda v, x: (m.tanh(v @ w + x), None), h, xs)[0]

    return m.sin(t.jacobian(last)(w)).sum()


MODELS = [recurrent, backwards, checkpointed, mapped, per_sample_slopes, branching_by_sample]
MODELS += [mapped_scan, scanned_map, with_jacobian]


def derivatives(m, t, model, *point):
    """The value, the gradients, and the gradients of a function of those."""

    def f(*xs):
        return model(m, t, *xs)

    def of_slopes(*xs):
        return sum(m.sin(slope).sum() for slope in t.grad(f, (0, 1, 2))(*xs))

    return [f(*point), *t.grad(f, (0, 1, 2))(*point), *t.grad(of_slopes, (0, 1, 2))(*point)]


@pytest.mark.parametrize("model", MODELS)
def test_values_and_two_orders_of_derivatives_eager_and_compiled(model):
    with jax.enable_x64():
        expected = derivatives(jnp, JAX, model, W, H, XS)
        hessian = jax.hessian(lambda w: model(jnp, JAX, w, H, XS))(W)

    def ours(w, h, xs):
        return derivatives(al, al, model, w, h, xs)

    programs = (al.compile(ours, optimize=flag).predict(W, H, XS) for flag in (False, True))
    for found in (ours(*map(al.tensor, (W, H, XS))), *programs):
        for actual, wanted in zip(found, expected, strict=True):
            close(actual, wanted, 1e-8)
    close(al.hessian(lambda w: model(al, al, w, al.tensor(H), al.tensor(XS)))(W), hessian, 1e-8)
