"""Small models that make things or read sequences, for the tests of the loop and of its view."""

import numpy as np

import autograd_lab as al
from autograd_lab import nn, optim

DIGITS = al.datasets.digits().train[0][:96].astype(np.float32)
DIGITS = DIGITS / DIGITS.max()
RING = np.stack([f(np.linspace(0, 6.28, 64)) for f in (np.cos, np.sin)], 1).astype(np.float32)
BCE = al.binary_cross_entropy_with_logits


def mlp(inputs, outputs, *middle):
    return nn.Sequential(nn.Linear(inputs, 16), *middle, nn.ReLU(), nn.Linear(16, outputs))


def gan(features=2, lr=0.01):
    """Both networks as one module, and the two programs. The generator's takes no feed."""
    al.seed(0)
    both = nn.Sequential(mlp(4, features, nn.BatchNorm1d(16)), mlp(features, 1))
    generator, critic = both

    def critic_loss(real):
        true, fake = critic(real), critic(generator(al.random.normal(size=(len(real), 4))))
        return BCE(true, al.ones_like(true)) + BCE(fake, al.zeros_like(fake))

    def generator_loss():
        fake = critic(generator(al.random.normal(size=(16, 4))))
        return BCE(fake, al.ones_like(fake))

    return both, {
        "critic": al.compile(critic_loss, optimizer=optim.Adam(critic.parameters(), lr)),
        "generator": al.compile(generator_loss, optimizer=optim.Adam(generator.parameters(), lr)),
    }


def vae(features=64):
    al.seed(0)
    encoder, decoder = both = nn.Sequential(mlp(features, 4), mlp(2, features))

    def model(x):
        code = encoder(x)
        mean, log_variance = code[:, :2], code[:, 2:]
        return decoder(al.random.normal(mean, al.exp(log_variance / 2))), mean, log_variance

    def loss(output, x):
        logits, mean, log_variance = output
        divergence = (mean**2 + al.exp(log_variance) - 1 - log_variance).mean() / 2
        return BCE(logits, x) + 0.01 * divergence

    return al.compile(model, loss, optim.Adam(both.parameters(), 0.01))


def denoiser():
    """A diffusion model, which draws its own noise and returns only its loss."""
    al.seed(0)
    net = mlp(64, 64)

    def loss(x):
        noise = al.random.normal(al.zeros_like(x))
        return al.mse_loss(net(x + noise), noise)

    return al.compile(loss, optimizer=optim.Adam(net.parameters(), 0.01))


def tagger(loss=al.softmax_cross_entropy, lr=0.05, tokens=5):
    """Gives a class to each token of a sequence."""
    al.seed(0)
    model = nn.Sequential(nn.Embedding(tokens, 8), nn.Linear(8, tokens))
    return al.compile(model, loss, optim.Adam(model.parameters(), lr))


def sequences(lengths=(3, 5, 4), count=6):
    """A batch for each length. Each token's class is the next token."""
    random = np.random.default_rng(0)
    return [(x := random.integers(5, size=(count, n)), (x + 1) % 5) for n in lengths]
