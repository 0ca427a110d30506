"""Everything that can be chosen in the Playground. Each choice is listed with its code."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from autograd_lab.training.loop import whole_number

OWN = "yours"
MOST_LAYERS, MOST_UNITS = 6, 8

DATA = {  # the function in al.datasets, and how many classes it is asked for; 0 for regression
    "circle": ("circles", 2),
    "xor": ("xor", 2),
    "gaussian": ("blobs", 2),
    "spiral": ("spiral", 2),
    "moons": ("moons", 2),
    "pinwheel": ("spiral", 3),
    "plane": ("plane", 0),
    "bumps": ("bumps", 0),
}
FEATURES = {  # the label and the code
    "x1": ("x₁", "x1"),
    "x2": ("x₂", "x2"),
    "x1^2": ("x₁²", "x1**2"),
    "x2^2": ("x₂²", "x2**2"),
    "x1*x2": ("x₁x₂", "x1 * x2"),
    "sin(x1)": ("sin x₁", "np.sin(x1)"),
    "sin(x2)": ("sin x₂", "np.sin(x2)"),
}
ACTIVATIONS = {
    "tanh": "nn.Tanh()",
    "relu": "nn.ReLU()",
    "leaky_relu": "nn.LeakyReLU()",
    "gelu": "nn.GELU()",
    "sigmoid": "nn.Sigmoid()",
    "linear": "nn.Identity()",
}
OPTIMIZERS = {
    "sgd": "optim.SGD(model.parameters(), lr={})",
    "momentum": "optim.SGD(model.parameters(), lr={}, momentum=0.9)",
    "rmsprop": "optim.RMSprop(model.parameters(), lr={})",
    "adam": "optim.Adam(model.parameters(), lr={})",
}
INITIALISATIONS = {
    "xavier": "nn.init.xavier_uniform(layer.weight)",
    "kaiming": "nn.init.kaiming_normal(layer.weight)",
    "tiny": "nn.init.normal(layer.weight, std=0.01)",
    "huge": "nn.init.normal(layer.weight, std=3)",
    "equal": "nn.init.constant(layer.weight, 0.3)",
    "zeros": "nn.init.zeros(layer.weight)",
}
PENALTIES = {"none": "", "l1": "al.abs(layer.weight)", "l2": "al.square(layer.weight)"}
SPEEDS = {"slow": 2.0, "normal": 20.0, "fast": 200.0, "flat out": math.inf}  # epochs a second

CHOICES: dict[str, Collection[str]] = {
    "data": [*DATA, OWN],
    "activation": ACTIVATIONS,
    "optimizer": OPTIMIZERS,
    "init": INITIALISATIONS,
    "regularization": PENALTIES,
    "speed": SPEEDS,
    "edges": ("weights", "gradients"),
}
RANGES = {
    "noise": (0, 1),
    "train_share": (0.1, 0.9),
    "learning_rate": (0, 100),
    "regularization_rate": (0, 100),
}
# Changing one of these leaves the run going. Any other change starts it again.
LIVE = {
    "learning_rate": "optimizer.lr = {!r}",
    "batch_size": "trainer.batch_size = {!r}",
    "regularization_rate": "rate.value = {!r}",
}
LOOKS = ("speed", "edges", "show_test", "discretize")


@dataclass(frozen=True)
class Settings:
    """A whole set-up. It is checked here, since its values are written into code.

    >>> Settings(layers=[3, 9])
    Traceback (most recent call last):
    ValueError: layers lists up to 6 sizes from 1 to 8, such as [4, 2], but is [3, 9]
    """

    data: str = "circle"
    noise: float = 0.1
    train_share: float = 0.5
    data_seed: int = 0
    features: tuple[str, ...] = ("x1", "x2")
    layers: tuple[int, ...] = (4, 2)
    activation: str = "tanh"
    init: str = "xavier"
    seed: int = 0
    optimizer: str = "sgd"
    learning_rate: float = 0.03
    batch_size: int = 10
    regularization: str = "none"
    regularization_rate: float = 0.003
    speed: str = "normal"
    edges: str = "weights"
    show_test: bool = False
    discretize: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _checked(name, value))


NAMES = tuple(field.name for field in fields(Settings))
CONTROLS = (*NAMES, "step", "reset", "weights", "schedule", "export")


def _checked(name: str, value: Any) -> Any:
    if name in CHOICES:
        return one_of(name, value, CHOICES[name])
    if name in RANGES:
        low, high = RANGES[name]
        if not isinstance(value, Real) or not low <= float(value) <= high:
            raise ValueError(f"{name} is a number from {low} to {high}, but is {value!r}")
        return float(value)
    if name == "features":
        given = [value] if isinstance(value, str) else value
        if not (chosen := {one_of("a feature", feature, FEATURES) for feature in given}):
            raise ValueError("the network needs at least one feature")
        return tuple(feature for feature in FEATURES if feature in chosen)
    if name == "layers":
        sizes: list[Any] = list(value) if isinstance(value, Collection) else [None]
        if len(sizes) > MOST_LAYERS or any(n not in range(1, MOST_UNITS + 1) for n in sizes):
            raise ValueError(
                f"layers lists up to {MOST_LAYERS} sizes from 1 to {MOST_UNITS}, such as [4, 2], "
                f"but is {value!r}"
            )
        return tuple(map(int, sizes))
    if name in ("show_test", "discretize"):
        return bool(value)
    return whole_number(name, value, least=int(name == "batch_size"))


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"{name} is one of {', '.join(choices)}, but is {value!r}")
    return value.lower()
