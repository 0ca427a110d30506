import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest

from autograd_lab import datasets

CLASSIFICATION = ["digits", "penguins", "names", "moons", "circles", "xor", "spiral", "blobs"]
REGRESSION = ["plane", "bumps"]


@pytest.fixture(scope="module", params=CLASSIFICATION + REGRESSION)
def data(request):
    return getattr(datasets, request.param)()


def test_both_sides_are_ready_to_train_on(data):
    for X, y in (data.train, data.test):
        assert X.dtype == (np.int64 if data.name == "names" else np.float32)
        assert X.shape == (len(y), len(data.feature_names))
        assert X.flags.c_contiguous and np.isfinite(X).all()
        if data.name in REGRESSION:
            assert (y.dtype, y.shape, data.classes) == (np.float32, (len(X), 1), None)
        else:
            assert (y.dtype, y.ndim) == (np.int64, 1)
            assert set(y) == set(range(len(data.classes)))


def test_only_images_have_an_image_shape(data):
    assert data.image_shape == ((8, 8) if data.name == "digits" else None)


def test_the_text_gives_sizes_and_credit_and_no_address(data):
    text = repr(data)
    assert text.startswith(f"{data.name}: {len(data.train[0]):,} training")
    assert data.credit in " ".join(text.split())
    assert "0x" not in text and "http" not in text
    assert max(map(len, text.splitlines())) <= 88


def test_the_text_draws_images_above_their_labels():
    examples = np.float32([[1, 0, 1, 0], [0, 1, 0, 1]]), np.array([0, 1])
    data = datasets.Dataset("bars", examples, examples, ("L", "R"), "", tuple("abcd"), (2, 2))
    assert "\n@    @\nL   R\n" in repr(data)


def test_the_text_shows_regression_targets():
    data = datasets.plane()
    X, y = data.train
    assert repr(data).splitlines()[4].split() == [f"{value:.2f}" for value in (*X[0], *y[0])]


def test_a_data_set_is_frozen_and_survives_pickling(data):
    with pytest.raises(dataclasses.FrozenInstanceError):
        data.name = "other"
    assert repr(pickle.loads(pickle.dumps(data))) == repr(data)


def test_changing_an_array_does_not_reach_the_next_load():
    datasets.digits().train[0][:] = 0
    assert datasets.digits().train[0].max() == 1


def test_importing_loads_no_library_but_numpy():
    script = (
        "import sys, numpy.random; before = set(sys.modules); import autograd_lab.datasets;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(loaded) - sys.stdlib_module_names - {"numpy"} == {"autograd_lab"}
