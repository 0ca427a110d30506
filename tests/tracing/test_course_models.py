"""Models whose meaning a tracer could change follow their eager loss, step for step."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import close

X, Y = (part[:320] for part in al.datasets.digits().train)
BATCHES = list(zip(X.astype(float).reshape(20, 16, 64), Y.reshape(20, 16)))


class VAE(nn.Module):
    def __init__(self):
        self.encoder, self.decoder = nn.Linear(64, 8), nn.Linear(4, 64)

    def forward(self, x):
        code = self.encoder(x)
        mean, log_variance = code[:, :4], code[:, 4:]
        z = al.random.normal(mean, al.exp(log_variance / 2)) if self.training else mean
        return self.decoder(z), mean, log_variance

    @staticmethod
    def loss(output, pixels):
        logits, mean, log_variance = output
        divergence = (mean**2 + al.exp(log_variance) - 1 - log_variance).sum() / 2
        error = al.binary_cross_entropy_with_logits(logits, pixels, reduction="sum")
        return (error + divergence) / len(pixels)


class Quantized(nn.Module):
    loss = staticmethod(al.softmax_cross_entropy)

    def __init__(self):
        self.weight = al.parameter(al.random.normal(0, 0.1, (10, 64)))

    def forward(self, x):
        signs = al.where(self.weight > 0, 0.1, -0.1)
        return al.linear(x, self.weight + (signs - self.weight).detach())


class Distilled(nn.Module):
    def __init__(self):
        layers = nn.Linear(64, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 10)
        self.teacher = nn.Sequential(*layers).eval()
        self.student = nn.Sequential(nn.Dropout(0.1), nn.Linear(64, 10))

    def forward(self, x):
        with al.no_grad():
            soft = al.softmax(8 * self.teacher(x))
        return {"logits": self.student(x), "soft": soft}

    @staticmethod
    def loss(output, y):
        return sum(al.softmax_cross_entropy(output["logits"], t) for t in (output["soft"], y))


class Recurrent(nn.Module):
    loss = staticmethod(al.softmax_cross_entropy)

    def __init__(self):
        self.cell, self.head = nn.Linear(32 + 12, 12), nn.Linear(12, 10)
        self.h = al.tensor(np.zeros((16, 12)))

    def forward(self, x):
        h = self.h
        for half in (x[:, :32], x[:, 32:]):
            h = al.tanh(self.cell(al.concatenate([half, h], axis=1)))
        self.h = h.detach()
        return self.head(h)


def losses(kind, way):
    al.seed(0)
    model = kind().astype(float)
    optimizer = optim.Adam(model.parameters(), lr=0.02)

    def step(x, target):
        optimizer.zero_grad()
        (loss := model.loss(model(x), target)).backward()
        optimizer.step()
        return loss.item()

    if way == "traced":
        step = al.compile(model, model.loss, optimizer).step
    elif way == "by hand":
        target = al.target("t", (16, 64), float) if kind is VAE else al.target("t", (16,), int)
        loss = model.loss(model(al.input("x", (16, 64), float)), target)
        step = al.Graph(loss=loss).compile(optimizer).step
    return [step(x, x if kind is VAE else y) for x, y in 2 * BATCHES], model.state_dict()


@pytest.mark.parametrize("way", ["traced", "by hand"])
@pytest.mark.parametrize("kind", [VAE, Quantized, Distilled, Recurrent])
def test_a_program_follows_the_eager_loss(kind, way):
    (expected, eager_state), (actual, state) = losses(kind, "eager"), losses(kind, way)
    close(actual, expected, 1e-8)
    assert np.mean(expected[-5:]) < 0.9 * np.mean(expected[:5])
    assert state.keys() == eager_state.keys()
    for name in state:
        close(state[name], eager_state[name], 1e-6)
