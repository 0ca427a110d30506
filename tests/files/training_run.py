"""A model with every kind of state, and a run that another process can resume."""

import sys

import numpy as np

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.core.randomness import generator
from tests.support import batch, classifier

OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, lambda step: 0.1 / (1 + step), momentum=0.9, max_grad_norm=1),
    "adam": lambda p: optim.AdamW(p, 0.01),
    "rmsprop": lambda p: optim.RMSprop(p, momentum=0.5, centered=True),
}
RUNS = [(mode, kind) for mode in ("eager", "compiled", "graph") for kind in OPTIMIZERS]


def make_model():
    layers = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.prune(nn.Linear(6, 3), 0.5))


class Run:
    def __init__(self, mode, kind):
        self.mode, self.model = mode, make_model()
        self.optimizer = OPTIMIZERS[kind](self.model.parameters())
        self.program = classifier(self.model, 4, self.optimizer)
        self.saved = self.program.graph if mode == "graph" else self.model

    def train(self, steps):
        X, y = batch(32)
        for _ in range(steps):
            rows = generator.permutation(32)[:8]
            if self.mode == "eager":
                self.optimizer.zero_grad()
                al.softmax_cross_entropy(self.model(X[rows]), y[rows]).backward()
                self.optimizer.step()
            else:
                self.program.step(X[rows], y[rows])
        return self


def everything(model, optimizer):
    """All that a load could change, in a form that == compares."""
    slots = [v for p in optimizer.parameters for v in optimizer.state(p).values()]
    arrays = [np.asarray(v).tobytes() for v in [*model.stored().values(), *slots]]
    return arrays, optimizer.steps, optimizer.settings, generator.bit_generator.state


if __name__ == "__main__":
    for mode, kind in RUNS:
        run, path = Run(mode, kind), f"{sys.argv[1]}/{mode}-{kind}"
        run.train(1)  # so that the program has run with other weights and another pattern
        al.load(path, run.saved, run.optimizer)
        al.save(path, run.train(4).saved, run.optimizer)
