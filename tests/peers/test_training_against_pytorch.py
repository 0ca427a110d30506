"""Twenty steps of every layer and every optimizer, from the same weights."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import MODES, close

every_mode = pytest.mark.parametrize("mode", MODES)


def activated(name, *settings):
    return (5,), lambda n: [n.Linear(5, 6), getattr(n, name)(*settings), n.Linear(6, 3)]


MODELS = {
    **{
        name: activated(name)
        for name in ("ReLU", "Sigmoid", "Tanh", "GELU", "Softplus", "Identity", "SiLU", "ELU")
    },
    "LeakyReLU": activated("LeakyReLU", 0.2),
    "GELU by tanh": activated("GELU", "tanh"),
    "Softmax": activated("Softmax", -1),
    "LogSoftmax": activated("LogSoftmax", -1),
    "Dropout": activated("Dropout", 0.0),
    "BatchNorm1d": activated("BatchNorm1d", 6),
    "BatchNorm1d, bare": activated("BatchNorm1d", 6, 1e-3, 0.3, False, False),
    "LayerNorm": activated("LayerNorm", 6),
    "RMSNorm": activated("RMSNorm", 6),
    "Conv1d and GroupNorm": (
        (2, 7),
        lambda n: [n.Conv1d(2, 4, 3, 2, 1), n.GroupNorm(2, 4), n.Flatten(), n.Linear(16, 3)],
    ),
    "ConvTranspose2d, Upsample and AdaptiveAvgPool2d": (
        (2, 3, 3),
        lambda n: [
            n.ConvTranspose2d(2, 4, 4, 2, 1, groups=2),
            n.Upsample(scale_factor=1.5, mode="bilinear"),
            n.Tanh(),
            n.AdaptiveAvgPool2d(2),
            n.Flatten(),
        ],
    ),
    "TransformerEncoderLayer": (
        (3, 4),
        lambda n: [n.TransformerEncoderLayer(4, 2, 6, 0.0, batch_first=True), n.Flatten()],
    ),
    "Embedding": (
        (4,),
        lambda n: [
            n.Embedding(7, 2, padding_idx=-2),
            n.BatchNorm1d(4),
            n.Flatten(),
            n.Linear(8, 3),
        ],
    ),
    "Conv2d, BatchNorm2d and MaxPool2d": (
        (2, 7, 6),
        lambda n: [
            n.Conv2d(2, 4, 3, padding=1),
            n.BatchNorm2d(4),
            n.ReLU(),
            n.MaxPool2d(2),
            n.Flatten(),
            n.Linear(36, 3),
        ],
    ),
    "grouped Conv2d and AvgPool2d": (
        (2, 7, 7),
        lambda n: [
            n.Conv2d(2, 4, 2, 1, 0, 2, 2, False),
            n.Tanh(),
            n.AvgPool2d(2),
            n.Conv2d(4, 3, 2),
            n.Flatten(),
        ],
    ),
}
RULES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "max_grad_norm": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"lr": 0.003, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"lr": 0.05, "betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.05, "weight_decay": 0.3, "max_grad_norm": 0.1}),
]


def in_groups(model, own):
    """The matrices get the settings in `own`."""
    if own is None:
        return model.parameters()
    matrices, vectors = ([p for p in model.parameters() if p.ndim == rank] for rank in (2, 1))
    return [{"params": matrices, **own}, {"params": vectors}]


def follow(mode, name, rule, settings, own=None):
    shape, layers = MODELS[name]
    ours, theirs = nn.Sequential(*layers(nn)).astype(float), torch.nn.Sequential(*layers(torch.nn))
    theirs.double().load_state_dict({k: torch.tensor(v) for k, v in ours.state_dict().items()})
    optimizer = getattr(optim, rule)(in_groups(ours, own), **settings)
    their_settings = {key: value for key, value in settings.items() if key != "max_grad_norm"}
    twin = getattr(torch.optim, rule)(in_groups(theirs, own), **their_settings)
    x = al.input("x", (None, *shape), int if name == "Embedding" else float)
    scores = ours(x)
    loss = al.softmax_cross_entropy(scores * 1, al.target("y", (None,), int))
    program = al.Graph(scores, loss=loss).compile(optimizer, mode == "optimized")

    random = np.random.default_rng(0)
    for step in range(20):
        size = (6 + step % 2, *shape)
        X = random.integers(7, size=size) if name == "Embedding" else random.normal(size=size)
        y = random.integers(3, size=len(X))
        twin.zero_grad()
        expected = F.cross_entropy(theirs(torch.tensor(X)), torch.tensor(y))
        expected.backward()
        if "max_grad_norm" in settings:
            torch.nn.utils.clip_grad_norm_(theirs.parameters(), settings["max_grad_norm"])
        twin.step()
        if mode == "eager":
            optimizer.zero_grad()
            (loss := al.softmax_cross_entropy(ours(X), y)).backward()
            optimizer.step()
        close(loss.item() if mode == "eager" else program.step(X, y), expected.item())
    for key, array in theirs.state_dict().items():
        close(ours.state_dict()[key], array)
    prediction = ours.eval()(X).value if mode == "eager" else program.predict(X)
    close(prediction, theirs.eval()(torch.tensor(X)).detach())


@every_mode
@pytest.mark.parametrize("name", MODELS)
def test_a_layer_follows_pytorch(mode, name):
    follow(mode, name, "SGD", {"lr": 0.1})


@every_mode
@pytest.mark.parametrize(("rule", "settings"), RULES)
def test_an_optimizer_follows_pytorch(mode, rule, settings):
    follow(mode, "Tanh", rule, settings)


@every_mode
@pytest.mark.parametrize(("rule", "settings"), RULES)
def test_parameter_groups_follow_pytorch(mode, rule, settings):
    special = {"SGD": {"momentum": 0.5}, "RMSprop": {"alpha": 0.7}}.get(rule, {"betas": (0.7, 0.8)})
    follow(mode, "Tanh", rule, settings, {"lr": 0.02, "weight_decay": 0.2, **special})


@every_mode
def test_a_sparse_layer_follows_a_masked_dense_one(mode):
    layer = nn.prune(nn.Linear(140, 160), 0.97).astype(float)
    weight, bias = (
        torch.tensor(a, requires_grad=True) for a in (layer.to_dense(), layer.bias.value)
    )
    keep, X = weight.detach() != 0, np.random.default_rng(0).normal(size=(5, 140))
    optimizer, twin = optim.Adam(layer.parameters(), 0.01), torch.optim.Adam([weight, bias], 0.01)
    program = al.Graph(loss=al.sin(layer(X)).sum()).compile(optimizer, mode == "optimized")
    for _ in range(20):
        (
            twin.zero_grad(),
            F.linear(torch.tensor(X), weight * keep, bias).sin().sum().backward(),
            twin.step(),
        )
        if mode == "eager":
            optimizer.zero_grad(), al.sin(layer(X)).sum().backward(), optimizer.step()
        else:
            program.step()
    close(layer.to_dense(), weight.detach())


@pytest.mark.parametrize("optimize", [False, True])
def test_a_residual_network_of_raw_ops_on_columns_follows_pytorch(optimize):
    random = np.random.default_rng(0)
    shapes = [(16, 784), (16,), (16, 16), (16,), (10, 16), (10,)]
    arrays = [random.normal(0, 0.1, shape).astype(np.float32) for shape in shapes]
    w0, b0, w1, b1, w2, b2 = ours = [al.parameter(array) for array in arrays]
    x, y = al.input("x", (784, None)), al.target("y", (10, None))
    first = al.relu(al.add_bias(al.matmul(w0, x), b0, axis=0))
    second = al.add(first, al.relu(al.add_bias(al.matmul(w1, first), b1, axis=0)))
    p = al.softmax(al.add_bias(al.matmul(w2, second), b2, axis=0), axis=0)
    program = al.Graph(p, loss=al.cross_entropy(p, y, axis=0)).compile(
        optim.SGD(ours, 0.05), optimize
    )

    w0, b0, w1, b1, w2, b2 = theirs = [torch.tensor(a, requires_grad=True) for a in arrays]
    twin = torch.optim.SGD(theirs, 0.05)
    for _ in range(50):
        X, labels = random.random((32, 784), np.float32), random.integers(10, size=32)
        first = F.linear(torch.tensor(X), w0, b0).relu()
        logits = F.linear(first + F.linear(first, w1, b1).relu(), w2, b2)
        loss = F.cross_entropy(logits, torch.tensor(labels))
        twin.zero_grad(), loss.backward(), twin.step()
        close(program.step(X.T, np.eye(10)[labels].T), loss.item(), 1e-5)
