"""Random models over all ops and transforms. `python -m tests.random_graphs N` checks N of them."""

import sys
from types import SimpleNamespace

import numpy as np

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.ops.sparse import SparseLinear
from autograd_lab.ops.sparsity import Pattern
from tests.support import python_scan

WIDTH = 4
PLAIN_PYTHON = SimpleNamespace(
    scan=python_scan,
    checkpoint=lambda f: f,
    vmap=lambda f: lambda xs: al.stack([f(x) for x in xs]),
)


class Weights(nn.Module):
    def __init__(self, random):
        self.matrices = [al.parameter(random.normal(0, 0.5, (WIDTH, WIDTH))) for _ in range(2)]
        self.vectors = [al.parameter(random.normal(0, 0.5, WIDTH)) for _ in range(2)]
        self.scalar = al.parameter(random.normal())
        self.norm = nn.BatchNorm1d(WIDTH, eps=0.1).astype(np.float64)
        self.drop = nn.Dropout(0.3)
        for parameter in self.parameters():
            parameter.requires_grad = bool(random.random() < 0.8)
        self.scalar.requires_grad = True


class RandomModel:
    """A random recipe of ops on (batch, 4) tensors. Every call builds the same graph.

    It is no module, so that no time goes into watching its Python: see `random_modules`.
    """

    def __init__(self, seed, dtype=np.float64, transforms=al):
        self.seed, self.transforms, self.is_batched = seed, transforms, False
        self.weights = Weights(np.random.default_rng(seed)).astype(dtype)

    def __getattr__(self, name):
        return getattr(self.weights, name)

    def __call__(self, x, labels):
        self.random = np.random.default_rng(self.seed)
        self.fed, self.smooth = SimpleNamespace(labels=labels), True
        pool = [x, x * self.scalar]
        for _ in range(self.random.integers(2, 9)):
            pool.append(self.grow(pool, depth=0))
        output = pool[-1] + self.pick(pool) * self.scalar
        loss = self.pick(LOSSES)(output, labels) + 0.1 * al.sin(self.pick(pool)).mean()
        return output, loss

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def grow(self, pool, depth):
        # Every result is used: eagerly, even an unused dropout or batch norm has its effect.
        a, b = pool[-1], self.pick(pool)
        if depth < 2 and self.random.random() < 0.15:
            predicate = b[0, 0] > self.random.normal(0, 0.3)
            if self.random.random() < 0.3:
                if_false, if_true = al.switch(a, predicate)
                return al.merge(al.tanh(if_false) * self.pick(self.vectors), if_true - b)
            sides = [lambda h: self.grow([*pool, h], depth + 1)] * 2
            return al.cond(predicate, *sides, a)
        if depth < 2 and self.random.random() < 0.1:
            return self.transformed(pool, depth, a, b)
        return self.pick(RECIPES)(self, a, b, self.pick(self.matrices), self.pick(self.vectors))

    def transformed(self, pool, depth, a, b):
        kind, reverse, inner, after = self.random.integers([3, 2, 1 << 30, 1 << 30])
        was_batched = self.is_batched

        def body(*given):
            return self.body(int(inner), was_batched or kind == 2, [*pool, *given], depth + 1)

        def advance(h, x):
            y = body(x, h)
            return al.tanh(y + x), y

        if kind == 0:
            h, ys = self.transforms.scan(advance, b, al.stack([a, al.sin(b)]), bool(reverse))
            result = h + ys[0] * 0.5
        elif kind == 1:
            result = self.transforms.checkpoint(body)(b, a)
        else:
            ys = self.transforms.vmap(body)(al.stack([a, al.cos(b)]))
            result = ys[0] - ys[1] * 0.5
        self.random, self.is_batched = np.random.default_rng(after), was_batched
        return result

    def body(self, seed, is_batched, pool, depth):
        """It builds the same ops however often it is called."""
        self.random, self.is_batched = np.random.default_rng(seed), is_batched
        return self.grow([*pool, self.grow(pool, depth)], depth)

    def effect(self, layer, x):
        """A batch draws its numbers in another order than a loop does."""
        return x if self.is_batched else layer(x)


def as_image(a):
    return a.reshape(-1, 1, 2, 2)


def slope(m, a):
    h = a * 1
    return al.gradients(al.tanh(m.effect(m.drop, h) @ m.matrices[0]).sum(), [h])[0]


def along_the_batch(m, a, b, w, v):
    """A loop whose length is unknown. It does not read the first of its sequences."""

    def advance(h, rows):
        return al.tanh(h @ w + rows[1]), h * rows[1]

    last, stacked = m.transforms.scan(advance, v, (b, a))
    return stacked + last


def blocked(m, tensor):
    m.smooth = False  # finite differences see through what the gradient is told to ignore
    return tensor


CUSTOM = al.custom_op(
    lambda a, b: np.tanh(a) * b, lambda g, y, a, b: (g * b / np.cosh(a) ** 2, g * np.tanh(a))
)
PATTERN = Pattern((WIDTH, WIDTH), [0, 3, 6, 13])
UNARY = [al.relu, al.leaky_relu, al.sigmoid, al.tanh, al.gelu, al.softplus, al.sin, al.cos]
UNARY += [al.abs, al.negative, al.softmax, al.log_softmax, al.silu, al.elu]
RECIPES = [
    *[lambda m, a, b, w, v, f=f: f(a) for f in UNARY],
    *[lambda m, a, b, w, v, f=f: f(a, b) for f in (al.add, al.subtract, al.multiply, CUSTOM)],
    *[
        lambda m, a, b, w, v, f=f: f(a, v)
        for f in (al.maximum, al.minimum, al.add_bias, al.multiply)
    ],
    *[lambda m, a, b, w, v, f=f: a - f(b, 0) for f in (al.mean, al.max, al.logsumexp)],
    *[
        lambda m, a, b, w, v, f=f: a * f(al.sin(b), -1, keepdims=True)
        for f in (al.sum, al.min, al.var)
    ],
    lambda m, a, b, w, v: a + al.std(b + v, (0, 1)),
    lambda m, a, b, w, v: a / (1 + al.square(b)),
    lambda m, a, b, w, v: al.sqrt(a * a + 1) - al.log(2 + al.sin(b)) + al.log1p(b**2),
    lambda m, a, b, w, v: al.exp(al.clip(a, -1.1, 0.9)),
    lambda m, a, b, w, v: al.tanh(a) ** 3 + (1.5 + al.sin(b)) ** v,
    lambda m, a, b, w, v: al.where((a > 0.1) & ~(b >= 0.7) | (a < -2), b, v),
    lambda m, a, b, w, v: a @ w,
    lambda m, a, b, w, v: (w @ a.T).T + (b @ v)[:, None],
    lambda m, a, b, w, v: al.relu(al.linear(a, w, v)),
    lambda m, a, b, w, v: al.softmax(a @ b.T, 0) @ a,
    lambda m, a, b, w, v: (a.reshape(-1, 2, 2) @ b.reshape(-1, 2, 2).swapaxes(1, 2)).reshape(-1, 4),
    lambda m, a, b, w, v: (a.reshape(-1, 2, 2) @ w[:2, 2:]).reshape(a.shape),
    lambda m, a, b, w, v: al.tanh(a.T * 2 + b.T).T,
    lambda m, a, b, w, v: a.T.reshape(-1, 4),
    lambda m, a, b, w, v: a[::-1] + b[:, [0, 0, 3, 1]],
    lambda m, a, b, w, v: al.concatenate([a[:, :1], b[:, 1:]], 1),
    lambda m, a, b, w, v: al.concatenate([a, b])[1::2] * al.ones_like(a),
    lambda m, a, b, w, v: al.stack([a, b], -1).mean(-1) + al.zeros_like(b),
    lambda m, a, b, w, v: al.pad(a[:, 1:3], ((0, 0), (1, 1))) + b.sum(0) / b.shape[0],
    lambda m, a, b, w, v: al.broadcast_to(v, b.shape) * al.expand_dims(a, 1).squeeze(1),
    lambda m, a, b, w, v: a + al.embedding(m.fed.labels, w) * al.one_hot(m.fed.labels, 4, a.dtype),
    lambda m, a, b, w, v: a + al.embedding(al.argmax(b + v, -1), w),
    lambda m, a, b, w, v: a * blocked(m, al.stop_gradient(b)),
    lambda m, a, b, w, v: a.astype(np.float64).astype(a.dtype),
    lambda m, a, b, w, v: al.conv2d(as_image(a), w.reshape(4, 1, 2, 2), v).reshape(-1, 4),
    lambda m, a, b, w, v: al.relu(al.conv2d(as_image(a), w[:3, :3][None, None], padding=1)).reshape(
        -1, 4
    ),
    lambda m, a, b, w, v: al.max_pool2d(as_image(a + v), 2, 1, 1)[:, 0, 1:, 1:].reshape(-1, 4),
    lambda m, a, b, w, v: al.avg_pool2d(as_image(a), 2, 2, 1).reshape(-1, 4),
    lambda m, a, b, w, v: al.layer_norm(a, 4, v, eps=0.1),
    lambda m, a, b, w, v: m.effect(m.norm, a),
    lambda m, a, b, w, v: m.effect(m.drop, a),
    lambda m, a, b, w, v: SparseLinear(PATTERN, -1.0, 1.0)(a, v),
    lambda m, a, b, w, v: slope(m, a),
    along_the_batch,
    lambda m, a, b, w, v: al.cumsum(al.sin(a), 1) * al.prod(al.cos(b), 1, keepdims=True),
    lambda m, a, b, w, v: al.roll(a, 1, 0) + al.flip(b, 1) @ al.tril(w),
    lambda m, a, b, w, v: al.tile(al.split(a, 2, 1)[1], 2) - al.repeat(b[:, 1:3], 2, 1),
    lambda m, a, b, w, v: al.scatter_add(a, 1, m.fed.labels[:, None], al.sort(b + v, 1)),
    lambda m, a, b, w, v: al.einsum("bi,ij,bj->b", al.tanh(a), w, al.sin(b))[:, None] + b,
    lambda m, a, b, w, v: al.scaled_dot_product_attention(al.tanh(a), al.sin(b), b, is_causal=True),
    lambda m, a, b, w, v: al.rms_norm(a, 4, v, 0.1) + al.group_norm(b, 2, v, eps=0.1),
    lambda m, a, b, w, v: al.conv_transpose2d(
        as_image(a), w[None, None, :3, :3], padding=1
    ).reshape(-1, 4),
    lambda m, a, b, w, v: al.interpolate(a[:, None, :3], 4, mode="linear")[:, 0],
]
LOSSES = [
    lambda z, y: al.cross_entropy(al.softmax(al.tanh(z)), y),
    lambda z, y: al.softmax_cross_entropy(z * 1, y, "sum"),
    lambda z, y: al.softmax_cross_entropy(z.T * 1, y, "none", axis=0).mean(),
    lambda z, y: al.softmax_cross_entropy(z * 1, y, "sum", ignore_index=2, label_smoothing=0.1),
    lambda z, y: al.huber_loss(z, al.one_hot(y, 4)),
    lambda z, y: al.mse_loss(al.tanh(z), al.one_hot(y, 4)),
    lambda z, y: al.binary_cross_entropy_with_logits(z[:, 0], y > 1),
]
OPTIMIZERS = [
    lambda p: optim.SGD(p, 0.05),
    lambda p: optim.SGD(p, 0.05, 0.9, weight_decay=0.1, nesterov=True, max_grad_norm=1.0),
    lambda p: optim.AdamW(p, 0.01, eps=0.01),
    lambda p: optim.RMSprop(p, 0.01, eps=0.01, momentum=0.5),
]


def data(seed, rows, dtype):
    random = np.random.default_rng([seed, rows])
    return random.normal(size=(rows, WIDTH)).astype(dtype), random.integers(WIDTH, size=rows)


def history(seed, mode, dtype):
    """Everything that three training steps, at changing batch sizes, produce."""
    model = RandomModel(seed, dtype, PLAIN_PYTHON if mode == "loops" else al)
    mode = "eager" if mode == "loops" else mode
    optimizer = OPTIMIZERS[seed % len(OPTIMIZERS)](model.parameters())
    if mode != "eager":
        output, loss = model(al.input("x", (None, WIDTH), dtype), al.target("y", (None,), int))
        program = al.Graph(output, loss=loss).compile(
            optimizer, mode != "plain", backend="native" if mode == "native" else "numpy"
        )
    results = []
    for rows in (3, 5, 3):
        X, y = data(seed + len(results), rows, dtype)
        model.zero_grad()
        al.seed(seed)
        if mode == "eager":
            loss = model(al.tensor(X), al.tensor(y))[1]
            loss.backward()
            results.append(loss.item())
            optimizer.step()
        else:
            results.append(program.step(X, y))
        results += model.state_dict().values()
    if mode == "eager":
        model.eval()
        return [*results, model(al.tensor(X), al.tensor(y))[0].value]
    return [*results, program.predict(X, y)]


def check_against_finite_differences(seed):
    model = RandomModel(seed)
    X, y = data(seed, 3, np.float64)

    def loss():
        al.seed(seed)
        return model(al.tensor(X), al.tensor(y))[1]

    loss().backward()
    trained = [p for p in model.parameters() if p.grad is not None]
    starts = [p.value for p in trained]
    directions = [np.random.default_rng(seed).normal(size=p.shape) for p in trained]
    claimed = sum((p.grad * direction).sum() for p, direction in zip(trained, directions))

    def loss_at(distance):
        for p, start, direction in zip(trained, starts, directions):
            p.value = start + distance * direction
        return loss().item()

    step = 1e-7
    before, here, after = loss_at(-step), loss_at(0), loss_at(step)
    left, right = (here - before) / step, (after - here) / step
    at_kink = abs(left - right) > 2e-5 + 2e-4 * abs(left)  # then their mean is no slope either
    if model.smooth and not at_kink:
        np.testing.assert_allclose(claimed, (left + right) / 2, rtol=1e-4, atol=1e-5)
        return True
    return False


def check_new_lengths(seed):
    """With the rows along the second axis they count as a sequence, so new lengths interpret."""
    model = RandomModel(seed)
    model.eval()
    output, _ = model(al.input("x", (WIDTH, "rows"), np.float64).T, al.input("y", ("rows",), int))
    program = al.Graph(output).compile()
    for rows in (3, 5, 2):
        X, y = data(seed, rows, np.float64)
        actual = program.predict(**{k: v for k, v in [("x", X.T), ("y", y)] if k in program.feeds})
        np.testing.assert_allclose(actual, model(al.tensor(X), al.tensor(y))[0].value, 1e-8, 1e-8)


def check(seed, modes=("plain", "optimized", "loops")):
    """Returns whether finite differences applied too: they cannot at kinks and stop_gradient."""
    dtype, tolerance = (np.float32, 2e-3) if seed % 5 == 0 else (np.float64, 1e-8)
    eager = history(seed, "eager", dtype)
    has_diverged = max(np.abs(result).max() for result in eager) > 1e6  # rounding then decides
    for mode in () if has_diverged else modes:
        for actual, expected in zip(history(seed, mode, dtype), eager, strict=True):
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=mode)
    if "optimized" in modes:
        check_new_lengths(seed)
    return check_against_finite_differences(seed)


if __name__ == "__main__":
    failures = 0
    modes = [word for word in sys.argv[1:] if word.isalpha()]
    for seed in range(*(int(word) for word in sys.argv[1:] if word.isdigit())):
        try:
            check(seed, *[modes] * bool(modes))
        except Exception as error:
            failures += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:250], flush=True)
    sys.exit(failures and f"{failures} failed")
