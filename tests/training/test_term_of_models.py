"""A term's models learn through `al.compile` and the Trainer, on our own layers."""

import numpy as np
import pytest
import scipy.sparse

import autograd_lab as al
from autograd_lab import nn, optim

DIGITS = al.datasets.digits()
IMAGES, TEST_IMAGES = (part[0].reshape(-1, 1, 8, 8) for part in (DIGITS.train, DIGITS.test))


@pytest.fixture(autouse=True)
def seeded():
    al.seed(0)


def fit(trainer, epochs):
    history = trainer.fit(epochs, progress=False)
    tabs = trainer.view.tabs
    for index, pane in reversed(list(enumerate(tabs.children))):
        tabs.selected_index = index
        assert pane.value and "cannot be drawn" not in pane.value
    return history


class Reader(nn.Module):
    def __init__(self):
        self.table = nn.Embedding(5, 8, padding_idx=0)
        self.lstm, self.head = nn.LSTM(8, 24, batch_first=True), nn.Linear(24, 5)

    def forward(self, tokens):
        _, (h, _) = self.lstm(self.table(tokens), lengths=(tokens != 0).sum(1))
        return self.head(h[-1])


def test_an_lstm_remembers_the_first_token_of_padded_sequences():
    random = np.random.default_rng(0)
    tokens = random.integers(1, 5, (700, 9)) * (np.arange(9) < random.integers(3, 10, (700, 1)))
    model, train, test = Reader(), *((part, part[:, 0]) for part in np.split(tokens, [500]))
    program = al.compile(model, al.softmax_cross_entropy, optim.Adam(model.parameters(), 0.02))
    assert fit(al.Trainer(program, train, test), 10)["test_accuracy"][-1] > 0.97


class GPT(nn.Module):
    def __init__(self, vocabulary, context=12, width=32):
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        options = {"activation": "gelu", "batch_first": True, "norm_first": True, "bias": False}
        self.h = [nn.TransformerEncoderLayer(width, 4, 4 * width, 0.1, **options) for _ in range(2)]
        self.ln_f, self.lm_head = nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)
        self.lm_head.weight = self.wte.weight
        for weight in (p for p in self.parameters() if p.ndim == 2):
            nn.init.normal(weight, std=0.05)

    def forward(self, tokens):
        x = self.wte(tokens) + self.wpe(al.arange(tokens.shape[1]))
        for block in self.h:
            x = block(x, is_causal=True)
        return self.lm_head(self.ln_f(x))


def test_a_gpt_with_tied_weights_and_decay_groups_learns_its_text():
    text = "the cat sat on the mat, and the dog lay by the door. " * 8
    letters, tokens = np.unique(list(text), return_inverse=True)
    windows, model = np.lib.stride_tricks.sliding_window_view(tokens, 13), GPT(len(letters))
    groups = [
        {"params": [p for p in model.parameters() if p.ndim >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0.0},
    ]
    optimizer = optim.AdamW(groups, 0.01, (0.9, 0.95), max_grad_norm=1)
    program = al.compile(
        model, lambda logits, y: al.softmax_cross_entropy(logits, y, ignore_index=-1), optimizer
    )

    def generate():
        made = list(tokens[:8])
        for _ in range(40):
            made.append(program.predict([made[-12:]])[0, -1].argmax())
        return "".join(letters[made])

    fit(al.Trainer(program, (windows[:, :-1], windows[:, 1:]), sample=generate), 12)
    assert generate() == text[:48] and model.lm_head.weight is model.wte.weight


class VAE(nn.Module):
    def __init__(self):
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(64, 48), nn.ELU(), nn.Linear(48, 12))
        self.decoder = nn.Sequential(nn.Linear(6, 48), nn.ELU(), nn.Linear(48, 64))

    def forward(self, x):
        mean, log_variance = al.split(self.encoder(x), 2, axis=1)
        pixels = self.decoder(al.random.normal(mean, al.exp(log_variance / 2))).reshape(x.shape)
        divergence = (mean**2 + al.expm1(log_variance) - log_variance).mean(0).sum() / 2
        return {"pixels": pixels, "loss": 64 * al.mse_loss(pixels, x) / 0.05 + divergence}


def test_a_vae_rebuilds_digits_that_it_has_not_seen():
    model = VAE()
    program = al.compile(model, optimizer=optim.Adam(model.parameters(), 0.005))
    fit(al.Trainer(program, IMAGES, TEST_IMAGES, batch_size=64), 15)
    error = ((program.predict(TEST_IMAGES)["pixels"] - TEST_IMAGES) ** 2).mean()
    assert error < 0.45 * TEST_IMAGES.var(0).mean()


def distance_from_real(images):
    """The mean distance from each image to the nearest real digit, and the images' own spread."""
    flat, real = images.reshape(-1, 1, 64), IMAGES.reshape(-1, 64)
    return np.linalg.norm(flat - real, axis=2).min(1).mean(), flat.std(0).mean() / real.std(
        0
    ).mean()


def test_a_dcgan_makes_varied_images_near_the_real_ones():
    generator = nn.Sequential(
        *(nn.ConvTranspose2d(16, 32, 4), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.ConvTranspose2d(32, 1, 4, 2, 1), nn.Sigmoid()),
    )
    critic = nn.Sequential(nn.Conv2d(1, 32, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(32, 1, 4))

    def fakes(count=32):
        return generator(al.random.normal(size=(count, 16, 1, 1)))

    def judged(images, is_real):
        scores = critic(images)
        return al.binary_cross_entropy_with_logits(scores, al.full(scores.shape, is_real))

    losses = {critic: lambda x: judged(x, 1.0) + judged(fakes(), 0.0)}
    losses[generator] = lambda: judged(fakes(), 1.0)
    programs = {
        name: al.compile(loss, optimizer=optim.Adam(net.parameters(), 0.004, (0.5, 0.999)))
        for name, (net, loss) in zip(["critic", "generator"], losses.items())
    }
    before, _ = distance_from_real(fakes(200).value)
    fit(al.Trainer(programs, IMAGES, sample=fakes), 20)
    distance, spread = distance_from_real(fakes(200).value)
    assert distance < 0.65 * before and 0.7 < spread < 1.3


def block(inputs, outputs, stride=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(4, outputs), nn.SiLU()
    )


class UNet(nn.Module):
    def __init__(self, steps):
        self.time, self.first, self.down = nn.Embedding(steps, 16), block(1, 16), block(16, 16, 2)
        self.up = nn.Sequential(block(16, 16), nn.Upsample(scale_factor=2))
        self.last = nn.Sequential(block(32, 16), nn.Conv2d(16, 1, 1))

    def forward(self, x, t):
        skip = self.first(x) + self.time(t)[:, :, None, None]
        return self.last(al.concatenate([skip, self.up(self.down(skip))], axis=1))


def test_a_diffusion_unet_finds_the_noise():
    kept = np.linspace(0.95, 0.05, 10, dtype=np.float32)[:, None, None, None]

    def noised(images):
        t, noise = al.random.integers(10, size=len(images)), al.random.normal(size=images.shape)
        share = al.tensor(kept)[t]
        return al.sqrt(share) * (2 * images - 1) + al.sqrt(1 - share) * noise, t, noise

    model = UNet(len(kept))
    program = al.compile(model, al.mse_loss, optim.Adam(model.parameters(), 0.01))
    trainer = al.Trainer(program, IMAGES, noised(TEST_IMAGES), transform=noised)
    assert fit(trainer, 4)["test_loss"][-1] < 0.27  # guessing no noise gives 1


class Residual(nn.Module):
    def __init__(self, width):
        first, second = ((nn.Conv2d(width, width, 3, 1, 1), nn.BatchNorm2d(width)) for _ in "ab")
        self.body = nn.Sequential(*first, nn.ReLU(), *second)

    def forward(self, x):
        return al.relu(x + self.body(x))


def test_a_resnet_trained_with_augmentation_reads_shifted_digits():
    def shifted(images, labels):
        columns = (al.arange(8) + al.random.integers(-1, 2, size=(len(images), 1, 1, 1))) % 8
        return al.take_along_axis(images, columns, axis=3), labels

    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, 1, 1), nn.ReLU(), nn.Conv2d(16, 24, 3, 2, 1), Residual(24)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 10)),
    )
    optimizer = optim.Adam(model.parameters(), lambda step: 0.01 * max(1 - step / 360, 0))
    program = al.compile(model, al.softmax_cross_entropy, optimizer)
    test = np.roll(TEST_IMAGES, 1, axis=3), DIGITS.test[1]
    trainer = al.Trainer(program, (IMAGES, DIGITS.train[1]), test, transform=shifted)
    assert fit(trainer, 8)["test_accuracy"][-1] > 0.85


def test_reinforce_learns_to_walk_along_a_corridor():
    policy = nn.Embedding(6, 2)

    def loss(logits, actions, advantages):
        return -(al.log_softmax(logits)[al.arange(actions.shape[0]), actions] * advantages).mean()

    program = al.compile(policy, loss, optim.Adam(policy.parameters(), 0.1))
    for _ in range(60):
        places, history = np.zeros(32, int), []
        for _ in range(6):
            actions = al.random.categorical(program.predict(places)).value
            history.append((places, actions))
            places = np.clip(places + 2 * actions - 1, 0, 5)
        program.step(*map(np.concatenate, zip(*history)), np.tile(places - places.mean(), 6))
    assert places.mean() > 4.5


def test_a_graph_network_finds_communities_from_a_few_labels():
    random, groups = np.random.default_rng(0), np.arange(300) % 3
    links = random.random((300, 300)) < np.where(groups[:, None] == groups, 0.04, 0.002)
    links = links | links.T | np.eye(300, dtype=bool)
    adjacency = scipy.sparse.csr_array(links / links.sum(1, keepdims=True))
    features = (np.eye(3)[groups] + random.normal(size=(300, 3))).astype(np.float32)
    layers = nn.Sequential(
        nn.Linear(3, 8), lambda h: al.relu(adjacency @ h), nn.Linear(8, 3), lambda h: adjacency @ h
    )
    program = al.compile(
        layers,
        lambda logits, y: al.softmax_cross_entropy(logits, y, ignore_index=-100),
        optim.Adam(layers.parameters(), 0.05),
    )
    for _ in range(60):
        program.step(features, np.where(np.arange(300) < 30, groups, -100))
    assert (features.argmax(1) == groups).mean() < 0.7
    assert (program.predict(features).argmax(1) == groups)[30:].mean() > 0.9
