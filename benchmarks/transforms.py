"""What `scan`, `checkpoint`, `vmap` and new input lengths cost."""

import math

import numpy as np

import autograd_lab as al
from autograd_lab import nn
from benchmarks.timing import compare, duration, print_table

RANDOM = np.random.default_rng(0)


class Block(nn.Module):
    def __init__(self, width):
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, h, mask):
        batch, length, width = h.shape
        x = self.first(h)
        q, k, v = (
            f(x).reshape(batch, length, 4, -1).swapaxes(1, 2) for f in (self.q, self.k, self.v)
        )
        mixed = al.softmax(q @ k.swapaxes(-1, -2) / math.sqrt(width / 4) + mask) @ v
        h = h + self.out(mixed.swapaxes(1, 2).reshape(h.shape))
        return h + self.down(al.gelu(self.up(self.second(h))))


class Transformer(nn.Module):
    def __init__(self, width, longest=128):
        self.tokens, self.places = nn.Embedding(65, width), nn.Embedding(longest, width)
        self.blocks, self.head = [Block(width), Block(width)], nn.Linear(width, 65)
        self.mask = al.tensor(np.triu(np.full((longest, longest), -np.inf, np.float32), 1))

    def forward(self, tokens):
        length = tokens.shape[1]
        assert length <= len(self.mask)
        h = self.tokens(tokens) + self.places.weight[:length]
        for block in self.blocks:
            h = block(h, self.mask[:length, :length])
        return self.head(h[:, -1])


def generate(predict):
    tokens = np.zeros((1, 1), int)
    for _ in range(80):
        tokens = np.append(tokens, predict(tokens).argmax(1)[None], axis=1)
    return tokens


def generation(width):
    model = Transformer(width)
    eager = al.no_grad()(lambda tokens: model(tokens).value)
    assert np.array_equal(generate(eager), generate(al.compile(model).predict))
    return lambda: generate(al.compile(model).predict), lambda: generate(eager)


def recurrent(length, looped=True):
    """The backward pass of an RNN with 16 inputs and 64 units, on a batch of 32."""
    inputs, cell = nn.Linear(16, 64), nn.Linear(64, 64)
    X = RANDOM.standard_normal((length, 32, 16), np.float32)

    def advance(h, x):
        return al.tanh(cell(h) + inputs(x)), None

    def loss(xs):
        h = np.zeros((32, 64), np.float32)
        if looped:
            return al.scan(advance, h, xs)[0].mean()
        for x in xs:
            h, _ = advance(h, x)
        return h.mean()

    return loss, X


def running(*args):
    loss, X = recurrent(*args)
    program = al.compile(loss)
    program.backward(X)
    return lambda: program.backward(X)


def compiling(length):
    loss, X = recurrent(length)

    def work():
        program = al.compile(loss)
        program.as_feeds("backward", X)
        return program.schedule("backward", batch=length).source

    return work


def eagerly(*args):
    loss, X = recurrent(*args)
    return lambda: loss(al.tensor(X)).backward()


def per_sample():
    w, X = al.tensor(RANDOM.normal(size=(64, 10))), RANDOM.normal(size=(256, 64))
    labels = RANDOM.integers(10, size=256)
    slope = al.grad(lambda w, x, label: al.softmax_cross_entropy(al.tanh(x @ w), label))
    batched = al.vmap(slope, (None, 0, 0))
    return lambda: batched(w, X, labels), lambda: [slope(w, *pair) for pair in zip(X, labels)]


def deep(checkpointed):
    layers = [[each for _ in range(6) for each in (nn.Linear(64, 64), nn.Tanh())] for _ in range(6)]
    blocks = [nn.Sequential(*block) for block in layers]

    def loss(h):
        for block in blocks:
            h = al.checkpoint(block)(h) if checkpointed else block(h)
        return h.mean()

    program, X = al.compile(loss), RANDOM.standard_normal((1024, 64), np.float32)
    program.backward(X)
    return lambda: program.backward(X), program.schedule("backward", batch=1024)


def main():
    (thrifty, small), (plain, large) = deep(True), deep(False)
    cases = {
        "80 tokens from a new program, width 64 | eagerly": generation(64),
        "The same, width 192 | eagerly": generation(192),
        "Compiling a scan of 10,000 rows | one of 10": (compiling(10_000), compiling(10)),
        "A compiled scan of 1,000 rows | one of 100": (running(1000), running(100)),
        "A compiled scan of 100 rows | a Python loop, compiled": (
            running(100),
            running(100, False),
        ),
        "An eager scan of 100 rows | a Python loop": (eagerly(100), eagerly(100, False)),
        "256 per-sample gradients by `vmap` | a Python loop": per_sample(),
        "36 layers in six checkpoints | no checkpoints": (thrifty, plain),
    }
    rows = []
    for title, (work, base) in cases.items():
        times = compare({"work": work, "base": base}, rounds=5, seconds=0.1, idle=0)
        rows.append((title, duration(times["work"]), f"{times['work'] / times['base']:.2f}"))
    print_table("Transforms", ["Work", "Against", "Time", "As a multiple"], rows)
    memory, flops = small.peak_bytes / large.peak_bytes, small.flops / large.flops
    print(f"\nThe checkpoints take {memory:.2f} of the memory, and {flops:.2f} times the FLOPs.")


if __name__ == "__main__":
    main()
