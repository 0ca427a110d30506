"""The models of a course learn their tasks, compiled."""

import numpy as np

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import classifier


def test_the_main_job_reaches_96_percent():
    data = al.datasets.digits()
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    program = classifier(model, 64, optim.Adam(model.parameters(), lr=0.01))
    history = al.Trainer(program, data.train, data.test, batch_size=32).fit(epochs=20)
    assert history["test_accuracy"][-1] >= 0.96


def test_a_character_model_beats_counting_pairs_of_letters():
    data = al.datasets.names(context=3)
    (X, y), (X_test, y_test), tokens = data.train, data.test, len(data.classes)
    counts = np.ones((tokens, tokens))
    np.add.at(counts, (X[:, -1], y), 1)
    pairs = -np.log(counts / counts.sum(1, keepdims=True))[X_test[:, -1], y_test].mean()

    hidden = nn.Linear(30, 64, bias=False), nn.BatchNorm1d(64), nn.Tanh()
    model = nn.Sequential(nn.Embedding(tokens, 10), nn.Flatten(), *hidden, nn.Linear(64, tokens))
    logits = model(al.input("x", (None, 3), int))
    loss = al.softmax_cross_entropy(logits, al.target("y", (None,), int))
    program = al.Graph(logits, loss=loss).compile(optim.Adam(model.parameters(), lr=0.005))
    history = al.Trainer(program, data.train, data.test, batch_size=128).fit(4)
    assert history["test_loss"][-1] < pairs - 0.15


class Block(nn.Module):
    def __init__(self, tokens, length, width):
        self.table, self.places = nn.Embedding(tokens, width), nn.Embedding(length, width)
        self.attention = [nn.Linear(width, width) for _ in range(3)]
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, tokens)
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())
        self.causal = al.tensor(np.tri(length, dtype=bool))

    def forward(self, x):
        T = x.shape[1]
        h = self.table(x) + self.places.weight[:T]
        q, k, v = (layer(self.norm(h)) for layer in self.attention)
        scores = q @ k.swapaxes(1, 2) / q.shape[-1] ** 0.5
        h = h + al.softmax(al.where(self.causal[:T, :T], scores, -np.inf)) @ v
        return self.head(h + self.mix(h))


def test_a_causal_transformer_learns_to_look_back_and_never_ahead():
    model = Block(tokens=6, length=8, width=24)
    logits = model(al.input("x", (None, "time"), int))
    loss = al.softmax_cross_entropy(logits, al.target("y", (None, "time"), int))
    program = al.Graph(logits, loss=loss).compile(optim.AdamW(model.parameters(), lr=0.01))
    random, two_back = np.random.default_rng(0), np.maximum(np.arange(8) - 2, 0)
    for _ in range(300):
        X = random.integers(6, size=(32, 8))
        program.step(X, X[:, two_back])
    X = random.integers(6, size=(200, 8))
    assert (program.predict(X).argmax(-1) == X[:, two_back]).mean() > 0.99
    np.testing.assert_allclose(program.predict(X[:, :5]), program.predict(X)[:, :5], atol=1e-4)


def test_a_physics_informed_net_solves_the_damped_oscillator():
    model = nn.Sequential(
        nn.Linear(1, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 1)
    )
    t = al.input("t", ("points", 1))
    u = 1 + t * t * model(t)  # starts at 1, at rest
    speed = al.gradients(u.sum(), t)
    acceleration = al.gradients(speed.sum(), t)
    loss = al.square(acceleration + 0.8 * speed + 4 * u).mean()
    optimizer = optim.Adam(model.parameters(), lr=lambda step: 0.01 * 0.999**step)
    program = al.Graph(u, loss=loss).compile(optimizer)
    for _ in range(2500):
        program.step(np.linspace(0, 3, 40))
    times, frequency = np.linspace(0, 3, 100), np.sqrt(4 - 0.4**2)
    wave = np.cos(frequency * times) + 0.4 / frequency * np.sin(frequency * times)
    assert np.abs(program.predict(times)[:, 0] - np.exp(-0.4 * times) * wave).max() < 0.02
