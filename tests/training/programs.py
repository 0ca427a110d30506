"""Small programs and data for the tests of the loop and of its view."""

import numpy as np

import autograd_lab as al
from autograd_lab import nn, optim

# As source, since a kernel runs it too.
MAIN_JOB = """
import autograd_lab as al
from autograd_lab import nn, optim

al.seed(0)
data = al.datasets.digits()
model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
x, y = al.input("x", (None, 64)), al.target("y", (None,), dtype=int)
probabilities = al.softmax(model(x))
graph = al.Graph(probabilities, loss=al.cross_entropy(probabilities, y))
program = graph.compile(optim.Adam(model.parameters(), lr=0.01))
trainer = al.Trainer(program, data.train, data.test, batch_size=32)
"""


def blobs(count=50, features=2, classes=3, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=count)
    return (random.normal(size=(count, features)) + y[:, None]).astype(np.float32), y


def classifier(*middle, features=2, classes=3, lr=0.05):
    """A seeded network under Adam. `middle` goes between its two linear layers."""
    al.seed(0)
    model = nn.Sequential(nn.Linear(features, 8), *middle, nn.ReLU(), nn.Linear(8, classes))
    x, y = al.input("x", (None, features)), al.target("y", (None,), dtype=int)
    logits = model(x)
    graph = al.Graph(logits, loss=al.softmax_cross_entropy(logits, y))
    return model, graph.compile(optim.Adam(model.parameters(), lr=lr))


def stateful_trainer(**options):
    """A trainer with every kind of state: moments, running statistics and dropout."""
    model, program = classifier(nn.BatchNorm1d(8), nn.Dropout(0.25))
    return model, al.Trainer(program, blobs(), blobs(20, seed=1), batch_size=8, **options)


def line(lr=0.1, loss=al.mse_loss):
    """The model y = w x."""
    x, y, w = al.input("x", (None,)), al.target("y", (None,)), al.parameter(0.5, "w")
    return w, al.Graph(w * x, loss=loss(w * x, y)).compile(optim.SGD([w], lr=lr))


def state_of(model):
    return {name: np.asarray(array).tolist() for name, array in model.state_dict().items()}
