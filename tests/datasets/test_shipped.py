from hashlib import sha256

import numpy as np
import pytest

from autograd_lab import datasets
from autograd_lab.datasets.shipped import DATA


def test_every_digit_is_on_exactly_one_side_with_its_own_label():
    data = datasets.digits()
    rows = np.vstack([np.column_stack([X * 16, y]) for X, y in (data.train, data.test)])
    source = np.loadtxt(DATA / "digits.csv.gz", delimiter=",")
    assert sorted(rows.tolist()) == sorted(source.tolist())
    assert len(np.unique(rows[:, :-1], axis=0)) == 1797


@pytest.mark.parametrize(("load", "first"), [(datasets.digits, 3), (datasets.penguins, 4)])
def test_a_fifth_of_each_class_is_held_out(load, first):
    data = load()
    train, test = np.bincount(data.train[1]), np.bincount(data.test[1])
    assert np.array_equal(test, (train + test + 4 - first) // 5)


@pytest.mark.parametrize(
    ("name", "fingerprint"),
    [("digits", "475d770ba298"), ("penguins", "d1e06bad32ac"), ("names", "4d3811e307ba")],
)
def test_the_split_never_changes(name, fingerprint):
    labels = getattr(datasets, name)().test[1]
    assert sha256(bytes(labels.tolist())).hexdigest()[:12] == fingerprint


def test_penguins_are_standardised_by_the_training_set_alone():
    data = datasets.penguins()
    np.testing.assert_allclose(data.train[0].mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(data.train[0].std(axis=0), 1, atol=1e-5)
    assert np.abs(data.test[0].mean(axis=0)).max() > 0.01


def test_penguins_convert_back_to_the_measurements():
    data = datasets.penguins()
    X, y = (np.concatenate(pair) for pair in zip(data.train, data.test))
    measured = X * data.std + data.mean
    assert np.bincount(y).tolist() == [151, 68, 123]
    first_bird = np.isclose(measured, [39.1, 18.7, 181, 3750]).all(axis=1)
    assert [data.classes[label] for label in y[first_bird]] == ["Adelie"]
    np.testing.assert_allclose(measured.mean(axis=0), [43.92, 17.15, 200.92, 4201.75], atol=0.01)


def test_a_slice_of_the_penguins_holds_every_species():
    assert set(datasets.penguins().train[1][:32]) == {0, 1, 2}


def test_every_shipped_file_has_its_licence():
    headings = (DATA / "LICENSES.txt").read_text(encoding="utf-8").splitlines()
    assert {path.name for path in DATA.iterdir()} - set(headings) == {"LICENSES.txt"}
