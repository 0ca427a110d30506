"""`check_training` names each planted mistake first, and leaves healthy models alone."""

from itertools import pairwise

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.training.checks import Problem

DIGITS, NAMES = al.datasets.digits(), al.datasets.names()
X, LABELS = DIGITS.train
TEXT = NAMES.train[1][:2700].reshape(300, 9)
NEXT_TOKEN = TEXT[:, :-1], TEXT[:, 1:]
POINTS = np.linspace(-3, 3, 200, dtype=np.float32)[:, None]
WAVE = POINTS, np.sin(POINTS)


@pytest.fixture(autouse=True)
def seeded():
    al.seed(0)


def mlp(*sizes, activation=nn.ReLU, std=None):
    layers = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), activation()]
        if std is not None:
            nn.init.normal(layers[-2].weight, std=std)
    return nn.Sequential(*layers[:-1])


def compiled(model, lr=0.01, loss=al.softmax_cross_entropy, rule=optim.Adam, forward=None):
    function = model if forward is None else lambda x: forward(model, x)
    return al.compile(function, loss, rule(model.parameters(), lr=lr))


def trained(program, data, epochs=5):
    al.Trainer(program, data).fit(epochs, progress=False)
    return program


def changed(model, name, value):
    weight = dict(model.named_parameters())[name]
    weight.value = np.broadcast_to(value(weight.value), weight.shape)
    return model


def characters():
    return nn.Sequential(nn.Embedding(27, 8), nn.Flatten(), *mlp(24, 32, 27, activation=nn.Tanh))


class Recurrent(nn.Module):
    def __init__(self, reverse=False, reshapes=False):
        self.tokens, self.cell, self.head = nn.Embedding(27, 16), nn.Linear(16, 16), mlp(16, 27)
        self.reverse, self.reshapes = reverse, reshapes

    def forward(self, tokens):
        def step(h, x):
            h = al.tanh(x + self.cell(h))
            return h, h

        x = self.tokens(tokens).transpose(1, 0, 2)
        h = al.scan(step, 0 * x[0], x, reverse=self.reverse)[1]
        return self.head(h.reshape(*tokens.shape, 16) if self.reshapes else h.transpose(1, 0, 2))


class VAE(nn.Module):
    def __init__(self):
        self.encoder, self.decoder = nn.Linear(64, 4), nn.Linear(2, 64)

    def forward(self, x):
        code = self.encoder(x)
        z, log_variance = code[:, :2], code[:, 2:]
        divergence = (z**2 + al.exp(log_variance) - 1 - log_variance).mean() / 2
        pixels = self.decoder(al.random.normal(z, al.exp(log_variance / 2)))
        return {"pixels": pixels, "loss": al.mse_loss(pixels, x) + 0.01 * divergence}


def by_hand(lr):
    model = mlp(64, 32, 10)
    p = al.softmax(model(al.input("x", (None, 64))))
    loss = al.cross_entropy(p, al.target("y", (None,), dtype=int))
    return al.Graph(p, loss=loss).compile(optim.SGD(model.parameters(), lr=lr))


def head_only(model):
    return al.compile(model, al.softmax_cross_entropy, optim.Adam(model[2].parameters(), lr=0.01))


def frozen_body():
    model = mlp(64, 32, 10)
    for weight in model[0].parameters():
        weight.requires_grad = False
    return head_only(model), DIGITS.train


def trained_body():
    trained(compiled(model := mlp(64, 32, 10)), DIGITS.train)
    return head_only(nn.Sequential(*model[:2], nn.Linear(32, 10))), DIGITS.train


def raised_rate():
    program = trained(compiled(mlp(64, 32, 10)), DIGITS.train)
    program.optimizer.lr = 3.0
    return program, DIGITS.train


def all_zeros():
    model = mlp(64, 32, 10, activation=nn.Tanh)
    for weight in model.parameters():
        nn.init.zeros(weight)
    return compiled(model), DIGITS.train


def in_groups(body_lr, head_lr):
    model = mlp(64, 32, 10)
    groups = [{"params": model[0].parameters(), "lr": body_lr}, {"params": model[2].parameters()}]
    return al.compile(model, al.softmax_cross_entropy, optim.Adam(groups, head_lr)), DIGITS.train


def padded(model):
    is_padding = np.arange(8) >= 4 + np.arange(len(TEXT))[:, None] % 5
    program = compiled(model, loss=lambda z, y: al.softmax_cross_entropy(z, y, ignore_index=-100))
    return program, (np.where(is_padding, 0, TEXT[:, :-1]), np.where(is_padding, -100, TEXT[:, 1:]))


def loader(inputs, labels):
    return lambda: ((inputs[i : i + 50], labels[i : i + 50]) for i in range(0, len(inputs), 50))


HEALTHY = {
    "fresh": lambda: (compiled(mlp(64, 32, 10)), DIGITS.train, DIGITS.test),
    "trained": lambda: (trained(compiled(mlp(64, 32, 10)), DIGITS.train), DIGITS.train),
    "by hand": lambda: (by_hand(0.1), DIGITS.train),
    "loaders": lambda: (compiled(mlp(64, 32, 10)), loader(X, LABELS), loader(*DIGITS.test)),
    "batch norm and dropout": lambda: (
        compiled(nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.Dropout(), *mlp(32, 10))),
        DIGITS.train,
    ),
    "chance duplicates": lambda: (compiled(characters()), NAMES.train, NAMES.test),
    "recurrent": lambda: (compiled(Recurrent()), NEXT_TOKEN),
    "regression": lambda: (compiled(mlp(1, 16, 1), loss=al.mse_loss), WAVE),
    "own loss": lambda: (compiled(VAE(), loss=None), X),
    "padding": lambda: padded(Recurrent()),
    "groups": lambda: in_groups(1e-5, 0.01),
    "frozen body": frozen_body,
    "trained body": trained_body,
    "warm-up": lambda: (compiled(mlp(64, 32, 10), lambda n: min(n, 900) * 1e-5), DIGITS.train),
    "head at zero": lambda: (
        compiled(changed(mlp(64, 32, 10), "2.weight", np.zeros_like)),
        DIGITS.train,
    ),
    "scales its own inputs": lambda: (
        compiled(mlp(64, 32, 10), forward=lambda model, x: model(x / 255)),
        (255 * X, LABELS),
    ),
}

# Each mistake's name, some words of its evidence, and how to make it.
MISTAKES = [
    (Problem.UNSCALED_INPUTS, "to 255", lambda: (compiled(mlp(64, 32, 10)), (255 * X, LABELS))),
    (Problem.UNSCALED_INPUTS, "tiny", lambda: (compiled(mlp(64, 10)), loader(X / 255, LABELS))),
    (Problem.RATE_TOO_HIGH, "lr=1,", lambda: (compiled(mlp(64, 32, 10), 1.0), DIGITS.train)),
    (Problem.RATE_TOO_HIGH, "lr=3,", raised_rate),
    (Problem.RATE_TOO_HIGH, "lr=10,", lambda: in_groups(10, 0.01)),
    (Problem.SEES_TARGET, "position 1", lambda: padded(Recurrent(reverse=True))),
    (Problem.RATE_TOO_HIGH, "overflow", lambda: (compiled(VAE(), 1e3, None, optim.SGD), X)),
    (Problem.RATE_TOO_LOW, "lr=1e-05", lambda: (by_hand(1e-5), DIGITS.train)),
    (Problem.NOT_IN_OPTIMIZER, "0.weight", lambda: (head_only(mlp(64, 32, 10)), DIGITS.train)),
    (Problem.NO_GRADIENT, "exactly 0", all_zeros),
    (
        Problem.NO_GRADIENT,
        "0.weight, 0.bias",
        lambda: (
            compiled(mlp(64, 32, 10), forward=lambda m, x: m[2](m[:2](x).detach())),
            DIGITS.train,
        ),
    ),
    (
        Problem.DEAD_UNITS,
        "32 of 32",
        lambda: (compiled(changed(mlp(64, 32, 10), "0.bias", lambda b: b - 5)), DIGITS.train),
    ),
    (
        Problem.SATURATED_UNITS,
        "layer 1 (tanh)",
        lambda: (compiled(mlp(64, 32, 10, activation=nn.Tanh, std=2)), DIGITS.train),
    ),
    (
        Problem.SATURATED_UNITS,
        "loop",
        lambda: (compiled(changed(Recurrent(), "tokens.weight", lambda w: 20 * w)), NEXT_TOKEN),
    ),
    (
        Problem.VANISHING_GRADIENTS,
        "9 layers",
        lambda: (compiled(mlp(64, *[16] * 8, 10, activation=nn.Sigmoid)), DIGITS.train),
    ),
    (
        Problem.EXPLODING_GRADIENTS,
        "9 layers",
        lambda: (compiled(mlp(64, *[32] * 8, 10, std=1)), DIGITS.train),
    ),
    (
        Problem.FIRST_LOSS,
        "ln 27 = 3.3",
        lambda: (compiled(changed(characters(), "4.weight", lambda w: 30 * w)), NAMES.train),
    ),
    (
        Problem.FIRST_LOSS,
        "squared error",
        lambda: (compiled(mlp(1, 16, 1), loss=al.mse_loss), (POINTS, 4000 + 500 * POINTS)),
    ),
    (
        Problem.NOT_FINITE,
        "sqrt",
        lambda: (compiled(mlp(64, 10), forward=lambda m, x: al.sqrt(m(x))), DIGITS.train),
    ),
    (
        Problem.CANNOT_FIT,
        "4 samples",
        lambda: (
            compiled(mlp(1, 16, 1), loss=al.mse_loss, forward=lambda m, x: al.sigmoid(m(x))),
            WAVE,
        ),
    ),
    (
        Problem.SAMPLES_LEAK,
        "x.reshape(64, -1)",
        lambda: (compiled(mlp(64, 10), forward=lambda m, x: m(x.reshape(64, -1).T)), DIGITS.train),
    ),
    (Problem.SAMPLES_LEAK, "answers", lambda: (compiled(Recurrent(reshapes=True)), NEXT_TOKEN)),
    (Problem.SEES_TARGET, "position 1", lambda: (compiled(Recurrent(reverse=True)), NEXT_TOKEN)),
    (Problem.SEES_TARGET, "'tokens' at position 0", lambda: (compiled(Recurrent()), (TEXT, TEXT))),
    (
        Problem.TEST_IN_TRAIN,
        "40 of 100",
        lambda: (compiled(mlp(64, 10)), (X[:500], LABELS[:500]), (X[460:560], LABELS[460:560])),
    ),
    (
        Problem.TEST_IN_TRAIN,
        "chance would give",
        lambda: (compiled(characters()), NAMES.train, tuple(x[:2000] for x in NAMES.train)),
    ),
]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_raises_no_alarm(name):
    report = al.check_training(*HEALTHY[name]())
    assert report, report
    assert {"Learning rate", "Fitting one batch"} <= set(report.passed)


@pytest.mark.parametrize(
    ("problem", "evidence", "make"), MISTAKES, ids=[problem.name for problem, _, _ in MISTAKES]
)
def test_a_mistake_is_the_first_finding_and_the_only_cause(problem, evidence, make):
    report = al.check_training(*make())
    assert not report
    assert report.causes == [report.findings[0]], report
    assert report.findings[0].name is problem, report
    assert evidence in report.findings[0].evidence, report


def test_symptoms_follow_their_cause_and_a_separate_mistake_stands_alone():
    report = al.check_training(compiled(mlp(64, 32, 10)), (255 * X, LABELS), (255 * X, LABELS))
    assert [each.name for each in report.causes] == [Problem.UNSCALED_INPUTS, Problem.TEST_IN_TRAIN]
    assert Problem.FIRST_LOSS in [each.name for each in report.symptoms_of(report.causes[0])]
    assert repr(report).startswith("Found 2 problems.\n\n✗ Unscaled inputs")


def test_a_cast_to_the_dtype_of_the_weights_is_no_layer():
    report = al.check_training(compiled(mlp(64, 32, 10).astype(np.float64)), DIGITS.train)
    assert "layer 0 (linear)" in report.passed["Input scale"]
    assert "Gradients by depth" in report.skipped


def test_a_policy_need_not_learn_the_actions_that_were_punished():
    def loss(scores, actions, returns):
        return (al.softmax_cross_entropy(scores, actions, reduction="none") * returns).mean()

    returns = np.random.default_rng(0).normal(size=len(X))
    report = al.check_training(compiled(mlp(64, 32, 10), loss=loss), (X, LABELS, returns))
    assert report and "REINFORCE" in report.skipped["Fitting one batch"], report


def test_a_gan_trains_one_network_at_a_time():
    generator, critic = mlp(8, 16, 64), mlp(64, 16, 1)

    def loss(real):
        fakes = generator(al.random.normal(size=(32, 8)))
        return al.softplus(-critic(real)).mean() + al.softplus(critic(fakes)).mean()

    report = al.check_training(al.compile(loss, optimizer=optim.Adam(critic.parameters())), X)
    assert report and "GAN" in report.skipped["Optimizer's parameters"], report


def test_the_suggested_rate_passes_the_check():
    cure = al.check_training(compiled(mlp(64, 32, 10), 1e-7), DIGITS.train).findings[0].cure
    assert al.check_training(compiled(mlp(64, 32, 10), float(cure.split("`")[1])), DIGITS.train)


def test_the_page_shows_every_check_and_keeps_names_as_text():
    used, spare = al.parameter(np.zeros((64, 10))), al.parameter(0.0, name="<img src=x>")
    optimizer = optim.Adam([used, spare], lr=0.01)
    program = al.compile(lambda x: x @ used, al.softmax_cross_entropy, optimizer)
    page = al.check_training(program, DIGITS.train)._repr_mimebundle_()["text/html"]
    assert "&lt;img src=x&gt;" in page and "<img" not in page
    assert "ln 10 = 2.3" in page and "No test set was given." in page


def test_an_endless_loader_is_read_only_in_part():
    calls = []

    def endless():
        while True:
            calls.append(rows := np.random.default_rng(len(calls)).choice(len(X), 32))
            yield X[rows], LABELS[rows]

    assert al.check_training(compiled(mlp(64, 10)), endless)
    assert len(calls) <= 200


def test_bad_arguments_are_named():
    model = mlp(64, 10)
    with pytest.raises(al.GraphError, match="program with an optimizer"):
        al.check_training(al.compile(model, al.softmax_cross_entropy), DIGITS.train)
    with pytest.raises(al.GraphError, match="whole data set"):
        al.check_training(compiled(model), DIGITS)
    with pytest.raises(al.ShapeError, match="the test data"):
        al.check_training(compiled(model), DIGITS.train, (X, LABELS[:5]))
    with pytest.raises(ValueError, match="batch_size"):
        al.check_training(compiled(model), DIGITS.train, batch_size=0)
