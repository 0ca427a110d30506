"""Classroom models, each written three times: in autograd_lab, in PyTorch and in JAX.

A workload's `ours`, `torch` and `jax` take the same named weights and the same data, and return
the same loss, which the benchmark checks before it times anything.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import torch.nn.functional as F
from torch import autograd, lstm, tanh

import autograd_lab as al
from autograd_lab import nn

random = np.random.default_rng(0)


def jax_cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def jax_linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def torch_linear(w, name, x):
    return F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])


class MLP(nn.Module):
    def __init__(self, *widths, batch):
        self.title = f"MLP {'-'.join(map(str, widths))}, batch {batch}"
        self.layers = [nn.Linear(a, b) for a, b in itertools.pairwise(widths)]
        X = random.standard_normal((batch, widths[0]), np.float32)
        self.data = X, random.integers(widths[-1], size=batch)

    def ours(self, x, y):
        for layer in self.layers[:-1]:
            x = al.relu(layer(x))
        return al.cross_entropy(al.softmax(self.layers[-1](x)), y)

    def logits(self, linear, relu, w, x):
        for i in range(len(self.layers)):
            x = linear(w, f"layers.{i}", relu(x) if i else x)
        return x

    def torch(self, w, x, y):
        return F.cross_entropy(self.logits(torch_linear, F.relu, w, x), y)

    def jax(self, w, x, y):
        return jax_cross_entropy(self.logits(jax_linear, jax.nn.relu, w, x), y), {}


class CharacterMLP(nn.Module):
    title = "Character MLP, batch 32"

    def __init__(self):
        self.table, self.hidden = nn.Embedding(27, 10), nn.Linear(30, 200)
        self.norm, self.head = nn.BatchNorm1d(200), nn.Linear(200, 27)
        self.data = random.integers(27, size=(32, 3)), random.integers(27, size=32)

    def ours(self, x, y):
        h = self.norm(self.hidden(self.table(x).reshape(-1, 30)))
        return al.softmax_cross_entropy(self.head(al.tanh(h)), y)

    def torch(self, w, x, y):
        h = torch_linear(w, "hidden", F.embedding(x, w["table.weight"]).reshape(-1, 30))
        state = [w[f"norm.{name}"] for name in ("running_mean", "running_var", "weight", "bias")]
        return F.cross_entropy(torch_linear(w, "head", tanh(F.batch_norm(h, *state, True))), y)

    def jax(self, w, x, y):
        h = jax_linear(w, "hidden", w["table.weight"][x].reshape(-1, 30))
        mean, variance = h.mean(0), h.var(0)
        h = (h - mean) * jax.lax.rsqrt(variance + 1e-5) * w["norm.weight"] + w["norm.bias"]
        state = {
            "norm.running_mean": 0.9 * w["norm.running_mean"] + 0.1 * mean,
            "norm.running_var": 0.9 * w["norm.running_var"] + 0.1 * variance * 32 / 31,
        }
        return jax_cross_entropy(jax_linear(w, "head", jnp.tanh(h)), y), state


class Oscillator(nn.Module):
    """The residual of u'' + 0.4u' + 4u = 0, with a second derivative in the loss."""

    title = "Physics-informed net 1-32-32-1, 64 points"

    def __init__(self):
        self.a, self.b, self.c = nn.Linear(1, 32), nn.Linear(32, 32), nn.Linear(32, 1)
        self.data = (np.linspace(0, 3, 64, dtype=np.float32)[:, None],)

    def loss(self, u, speed, acceleration):
        return ((acceleration + 0.4 * speed + 4 * u) ** 2).mean() + ((u[:1] - 1) ** 2).sum()

    def position(self, linear, tanh, w, t):
        return linear(w, "c", tanh(linear(w, "b", tanh(linear(w, "a", t)))))

    def ours(self, t):
        u = self.c(al.tanh(self.b(al.tanh(self.a(t)))))
        speed = al.gradients(u.sum(), t)
        return self.loss(u, speed, al.gradients(speed.sum(), t))

    def torch(self, w, t):
        t = t.detach().requires_grad_()
        u = self.position(torch_linear, tanh, w, t)
        (speed,) = autograd.grad(u.sum(), t, create_graph=True)
        return self.loss(u, speed, autograd.grad(speed.sum(), t, create_graph=True)[0])

    def jax(self, w, t):
        def position(t):
            return self.position(jax_linear, jnp.tanh, w, t)

        speed = jax.grad(lambda t: position(t).sum())
        return self.loss(position(t), speed(t), jax.grad(lambda t: speed(t).sum())(t)), {}


class ConvNet(nn.Module):
    title = "Conv net 8-16, 28x28, batch 64"

    def __init__(self):
        self.a, self.b, self.head = nn.Conv2d(1, 8, 3), nn.Conv2d(8, 16, 3), nn.Linear(400, 10)
        self.data = random.random((64, 1, 28, 28), np.float32), random.integers(10, size=64)

    def ours(self, x, y):
        for layer in (self.a, self.b):
            x = al.max_pool2d(al.relu(layer(x)), 2)
        return al.softmax_cross_entropy(self.head(x.reshape(-1, 400)), y)

    def torch(self, w, x, y):
        for name in "ab":
            x = F.max_pool2d(F.relu(F.conv2d(x, w[f"{name}.weight"], w[f"{name}.bias"])), 2)
        return F.cross_entropy(torch_linear(w, "head", x.reshape(-1, 400)), y)

    def jax(self, w, x, y):
        window = (1, 1, 2, 2)
        for name in "ab":
            x = jax.lax.conv(x, w[f"{name}.weight"], (1, 1), "VALID")
            x = jax.nn.relu(x + w[f"{name}.bias"][:, None, None])
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
        return jax_cross_entropy(jax_linear(w, "head", x.reshape(-1, 400)), y), {}


class Transformer(nn.Module):
    """One pre-norm causal block with four heads and a GELU feed-forward layer."""

    title = "Transformer block, width 64, 32 tokens, batch 16"
    CAUSAL = np.triu(np.full((32, 32), -np.inf, np.float32), 1)

    def __init__(self):
        self.table, self.places = nn.Embedding(27, 64), nn.Embedding(32, 64)
        self.n1, self.n2 = nn.LayerNorm(64), nn.LayerNorm(64)
        self.q, self.k, self.v, self.out = (nn.Linear(64, 64) for _ in range(4))
        self.up, self.down, self.head = nn.Linear(64, 256), nn.Linear(256, 64), nn.Linear(64, 27)
        self.data = random.integers(27, size=(16, 32)), random.integers(27, size=(16, 32))

    def logits(self, h, linear, norm, attend, gelu):
        x = norm("n1", h)
        q, k, v = (linear(name, x).reshape(-1, 32, 4, 16).swapaxes(1, 2) for name in "qkv")
        h = h + linear("out", attend(q, k, v).swapaxes(1, 2).reshape(-1, 32, 64))
        return linear("head", h + linear("down", gelu(linear("up", norm("n2", h)))))

    def scores(self, q, k):
        return q @ k.swapaxes(-1, -2) / math.sqrt(16) + self.CAUSAL

    def ours(self, x, y):
        def layer(name, x):
            return getattr(self, name)(x)

        def attend(q, k, v):
            return al.softmax(self.scores(q, k)) @ v

        logits = self.logits(self.table(x) + self.places.weight, layer, layer, attend, al.gelu)
        return al.softmax_cross_entropy(logits, y)

    def torch(self, w, x, y):
        logits = self.logits(
            F.embedding(x, w["table.weight"]) + w["places.weight"],
            lambda name, x: torch_linear(w, name, x),
            lambda name, x: F.layer_norm(x, (64,), w[f"{name}.weight"], w[f"{name}.bias"]),
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
            F.gelu,
        )
        return F.cross_entropy(logits.reshape(-1, 27), y.reshape(-1))

    def jax(self, w, x, y):
        logits = self.logits(
            w["table.weight"][x] + w["places.weight"],
            lambda name, x: jax_linear(w, name, x),
            lambda name, x: jax.nn.standardize(x) * w[f"{name}.weight"] + w[f"{name}.bias"],
            lambda q, k, v: jax.nn.softmax(self.scores(q, k)) @ v,
            lambda x: jax.nn.gelu(x, approximate=False),
        )
        return jax_cross_entropy(logits, y), {}


class Recurrent(nn.Module):
    """PyTorch runs its fused layer, and JAX runs `lax.scan`."""

    title = "LSTM 16-64, 32 steps, batch 32"

    def __init__(self):
        self.lstm, self.head = nn.LSTM(16, 64), nn.Linear(64, 10)
        self.data = random.standard_normal((32, 32, 16), np.float32), random.integers(10, size=32)

    def weights(self, w):
        return [w[f"lstm.{kind}_{part}_l0"] for kind in ("weight", "bias") for part in ("ih", "hh")]

    def ours(self, x, y):
        return al.softmax_cross_entropy(self.head(self.lstm(x)[1][0][0]), y)

    def torch(self, w, x, y):
        state = [x.new_zeros(1, 32, 64)] * 2
        h = lstm(x, state, self.weights(w), True, 1, 0.0, True, False, False)[1][0]
        return F.cross_entropy(torch_linear(w, "head", h), y)

    def jax(self, w, x, y):
        w_ih, w_hh, b_ih, b_hh = self.weights(w)

        def advance(state, from_x):
            i, f, g, o = jnp.split(from_x + state[0] @ w_hh.T, 4, -1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        (h, _), _ = jax.lax.scan(advance, (jnp.zeros((32, 64)),) * 2, x @ w_ih.T + b_ih + b_hh)
        return jax_cross_entropy(jax_linear(w, "head", h), y), {}


class GPT(nn.Module):
    title = "GPT, 4 layers of 128, 64 tokens, batch 12"

    def __init__(self):
        self.table, self.places = nn.Embedding(65, 128), nn.Embedding(64, 128)
        options = {"activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = [nn.TransformerEncoderLayer(128, 4, 512, 0.0, **options) for _ in range(4)]
        self.head = nn.Linear(128, 65)
        self.data = random.integers(65, size=(12, 64)), random.integers(65, size=(12, 64))

    def ours(self, x, y):
        h = self.table(x) + self.places.weight
        for block in self.blocks:
            h = block(h, is_causal=True)
        return al.softmax_cross_entropy(self.head(h), y)

    def logits(self, w, x, linear, norm, attend, gelu):
        h = w["table.weight"][x] + w["places.weight"]
        for block in (f"blocks.{i}" for i in range(4)):
            weight, bias = (w[f"{block}.self_attn.in_proj_{kind}"] for kind in ("weight", "bias"))
            joined = linear({".weight": weight, ".bias": bias}, "", norm(f"{block}.norm1", h))
            heads = joined.reshape(12, 64, 3, 4, 32)
            mixed = attend(*(heads[:, :, i].swapaxes(1, 2) for i in range(3)))
            h = h + linear(w, f"{block}.self_attn.out_proj", mixed.swapaxes(1, 2).reshape(h.shape))
            inner = gelu(linear(w, f"{block}.linear1", norm(f"{block}.norm2", h)))
            h = h + linear(w, f"{block}.linear2", inner)
        return linear(w, "head", h)

    def torch(self, w, x, y):
        logits = self.logits(
            *(w, x, torch_linear),
            lambda name, x: F.layer_norm(x, (128,), w[f"{name}.weight"], w[f"{name}.bias"]),
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
            F.gelu,
        )
        return F.cross_entropy(logits.reshape(-1, 65), y.reshape(-1))

    def jax(self, w, x, y):
        future = np.triu(np.full((64, 64), -np.inf, np.float32), 1)
        logits = self.logits(
            *(w, x, jax_linear),
            lambda name, x: jax.nn.standardize(x) * w[f"{name}.weight"] + w[f"{name}.bias"],
            lambda q, k, v: jax.nn.softmax(q @ k.swapaxes(-1, -2) / math.sqrt(32) + future) @ v,
            lambda x: jax.nn.gelu(x, approximate=False),
        )
        return jax_cross_entropy(logits, y), {}


def workloads():
    al.seed(0)
    return [
        MLP(2, 16, 16, 2, batch=32),
        MLP(64, 64, 10, batch=64),
        CharacterMLP(),
        Oscillator(),
        MLP(784, 128, 10, batch=64),
        MLP(784, 512, 512, 10, batch=256),
        ConvNet(),
        Recurrent(),
        Transformer(),
        GPT(),
    ]
