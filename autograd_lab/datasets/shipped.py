"""The measured data sets that come with the package. Their licences are in data/LICENSES.txt."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from autograd_lab.datasets.dataset import Dataset, pixel_names
from autograd_lab.datasets.splitting import split

DATA = Path(__file__).parent / "data"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Standardised(Dataset):
    """A data set whose features are (measurement − mean) / std, by the training set's statistics.

    >>> data = penguins()
    >>> X, y = data.train
    >>> grams = (X * data.std + data.mean)[:, 3]
    >>> round(float(grams.max()), -1)
    6300.0
    """

    mean: NDArray[np.float32]
    std: NDArray[np.float32]


def digits() -> Dataset:
    """1,797 handwritten digits of 8 × 8 pixels, as flat rows in [0, 1].

    >>> X, y = digits().train
    >>> X.shape, y.shape
    ((1440, 64), (1440,))
    """
    table = np.loadtxt(DATA / "digits.csv.gz", delimiter=",", dtype=np.int64)
    # A pixel counts the inked dots in a 4 × 4 block of the scan, so it is at most 16.
    X, y = table[:, :-1].astype(np.float32) / 16, table[:, -1]
    # This leaves 45 whole batches of 32 to train on, with no tiny one to jolt each epoch's end.
    train, test = split(X, y, first=3)
    return Dataset(
        name="digits",
        train=train,
        test=test,
        classes=tuple("0123456789"),
        credit="Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (1998), "
        "UCI Machine Learning Repository. CC BY 4.0.",
        feature_names=pixel_names(8, 8),
        image_shape=(8, 8),
    )


def penguins() -> Standardised:
    """342 penguins of three species, each with four standardised measurements.

    >>> data = penguins()
    >>> data.classes, data.train[0].shape
    (('Adelie', 'Chinstrap', 'Gentoo'), (275, 4))
    """
    species = ("Adelie", "Chinstrap", "Gentoo")
    features = ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g")
    table = csv.DictReader((DATA / "penguins.csv").read_text(encoding="utf-8").splitlines())
    birds = [bird for bird in table if all(bird[name] != "NA" for name in features)]
    X = np.array([[float(bird[name]) for name in features] for bird in birds], dtype=np.float32)
    y = np.array([species.index(bird["species"]) for bird in birds], dtype=np.int64)
    (X_train, y_train), (X_test, y_test) = split(X, y)
    # The test set has no say in the scaling, or it would not be unseen.
    mean, std = X_train.mean(axis=0), X_train.std(axis=0)
    return Standardised(
        name="penguins",
        train=((X_train - mean) / std, y_train),
        test=((X_test - mean) / std, y_test),
        classes=species,
        credit="Palmer penguins, by A. Horst, A. Hill and K. Gorman (2020), from Gorman, Williams "
        "and Fraser (2014) and Palmer Station LTER. CC0.",
        feature_names=features,
        mean=mean,
        std=std,
    )
