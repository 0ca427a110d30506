"""What `al.compile` costs: the checks before a step, and steps between which something changes."""

import itertools
from types import SimpleNamespace

import numpy as np

import autograd_lab as al
from autograd_lab import nn, optim
from benchmarks.timing import compare, duration, print_table

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((32, 2), np.float32), RANDOM.integers(2, size=32)
GAIN = 1.0


def sequential():
    return nn.Sequential(
        nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 2)
    )


class Own(nn.Module):
    """The same network as a student's class, with a list, a dict and a global to watch."""

    def __init__(self):
        self.layers, self.head = [nn.Linear(2, 16), nn.Linear(16, 16)], nn.Linear(16, 2)
        self.options = {"activation": al.relu}

    def forward(self, x):
        for layer in self.layers:
            x = self.options["activation"](layer(x))
        return self.head(x) * GAIN


def program_of(model):
    optimizer = optim.SGD(model.parameters(), lr=1e-3, momentum=0.5)
    return al.compile(model, al.softmax_cross_entropy, optimizer)


def checks(make):
    """A step, and the same step with nothing to watch."""
    program, blind = program_of(make()), program_of(make())
    for each in (program, blind):
        each.step(X, Y)
    shortcuts = blind._cache.shortcuts
    nothing = SimpleNamespace(holds=True.__bool__)
    shortcuts.update({key: each._replace(watch=nothing) for key, each in shortcuts.items()})
    return lambda: program.step(X, Y), lambda: blind.step(X, Y)


def changing(change):
    """A step after `change(program, number)`, and a step with no change."""
    program, steady = program_of(Own()), program_of(Own())
    numbers = itertools.cycle(np.linspace(0.4, 0.6, 101).tolist())
    return lambda: (change(program, next(numbers)), program.step(X, Y)), lambda: steady.step(X, Y)


def anneal(program, number):
    program._model.options["activation"] = lambda x: al.relu(x) * number


def cycling(*counts):
    def step_through(count):
        program, lengths = program_of(sequential()), itertools.cycle(range(1, count + 1))
        data = {n: (np.resize(X, (n, 2)), np.resize(Y, n)) for n in range(1, count + 1)}
        for batch in data.values():
            program.step(*batch)
        return lambda: program.step(*data[next(lengths)])

    return map(step_through, counts)


def unrolled(compiled):
    def backward_through(length):
        table, cell = nn.Embedding(50, 32), nn.Linear(32, 32)
        tokens = RANDOM.integers(50, size=(32, length))

        def loss(tokens):
            embedded, h = table(tokens), 0
            for t in range(length):
                h = al.tanh(cell(h + embedded[:, t]))
            return h.sum()

        program = al.compile(loss)
        run = (lambda: program.backward(tokens)) if compiled else lambda: loss(tokens).backward()
        run()
        return run

    return map(backward_through, (1000, 100))


def main():
    cases = {
        "A step of a `Sequential` | the same with no checks": checks(sequential),
        "A step of a student's class | the same with no checks": checks(Own),
        "Setting `lr` at every step | a steady step": changing(
            lambda program, number: setattr(program.optimizer, "lr", number / 1000)
        ),
        "Setting `momentum` at every step | a steady step": changing(
            lambda program, number: setattr(program.optimizer, "momentum", number)
        ),
        "Changing a number in the model at every step | a steady step": changing(anneal),
        "A cycle of 70 batch sizes | one of 60": cycling(70, 60),
        "An unrolled RNN of 1,000 steps, compiled | one of 100": unrolled(True),
        "The same, eagerly | one of 100": unrolled(False),
    }
    rows = []
    for title, (work, base) in cases.items():
        times = compare({"work": work, "base": base}, rounds=15, seconds=0.06, idle=0)
        rows.append((title, duration(times["work"]), f"{times['work'] / times['base']:.2f}"))
    print_table("Tracing", ["Work", "Against", "Time", "As a multiple"], rows)


if __name__ == "__main__":
    main()
