"""Data sets that are ready to train on: each has `.train` and `.test` as `(X, y)`."""

from autograd_lab.datasets.characters import Names, names
from autograd_lab.datasets.dataset import Dataset
from autograd_lab.datasets.downloaded import fashion_mnist, mnist
from autograd_lab.datasets.generated import blobs, bumps, circles, moons, plane, spiral, xor
from autograd_lab.datasets.photographs import imagenet_classes, photograph
from autograd_lab.datasets.shipped import Standardised, digits, penguins
from autograd_lab.datasets.texts import Text, text
from autograd_lab.datasets.tokens import CharacterTokenizer

__all__ = [
    "CharacterTokenizer",
    "Dataset",
    "Names",
    "Standardised",
    "Text",
    "blobs",
    "bumps",
    "circles",
    "digits",
    "fashion_mnist",
    "imagenet_classes",
    "mnist",
    "moons",
    "names",
    "penguins",
    "photograph",
    "plane",
    "spiral",
    "text",
    "xor",
]
