"""Two photographs and ImageNet's class names, to try a pretrained network on."""

import numpy as np
from numpy.typing import NDArray

from autograd_lab.datasets.shipped import DATA

PHOTOGRAPHS = ("cat", "coffee")


def photograph(name: str) -> NDArray[np.float32]:
    """The "cat" or the "coffee", as (height, width, 3) with red, green and blue in [0, 1].

    They are by Stefan van der Walt and Rachel Michetti, under CC0.

    >>> photograph("cat").shape
    (224, 224, 3)
    """
    from PIL import Image  # here, to keep it out of every program's start-up time

    if not isinstance(name, str) or name not in PHOTOGRAPHS:
        raise ValueError(f"name is {' or '.join(map(repr, PHOTOGRAPHS))}, not {name!r:.60}.")
    with Image.open(DATA / f"{name}.png") as image:
        return np.asarray(image, np.float32) / np.float32(255)


def imagenet_classes() -> tuple[str, ...]:
    """The names of ImageNet's 1,000 classes, in the order of a pretrained network's scores.

    >>> imagenet_classes()[281]
    'tabby'
    """
    return tuple((DATA / "imagenet_classes.txt").read_text(encoding="utf-8").splitlines())
