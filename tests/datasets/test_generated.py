import numpy as np
import pytest

from autograd_lab.datasets import blobs, bumps, circles, moons, plane, spiral, xor

CLASSIFICATION = [moons, circles, xor, spiral, blobs]
REGRESSION = [plane, bumps]


@pytest.mark.parametrize("make", CLASSIFICATION + REGRESSION)
def test_the_seed_decides_the_points(make):
    assert np.array_equal(make(seed=1).train[0], make(seed=np.int64(1)).train[0])
    assert not np.array_equal(make(seed=1).train[0], make(seed=2).train[0])
    assert not np.array_equal(make(seed=None).train[0], make(seed=None).train[0])


@pytest.mark.parametrize("make", CLASSIFICATION + REGRESSION)
@pytest.mark.parametrize(("n", "held_out"), [(10, 2), (101, 20)])
def test_n_counts_both_sides(make, n, held_out):
    data = make(n=n)
    assert (len(data.train[0]), len(data.test[0])) == (n - held_out, held_out)


@pytest.mark.parametrize("make", CLASSIFICATION + REGRESSION)
def test_noise_is_the_deviation_from_the_clean_data(make):
    clean, noisy = make(n=2000, noise=0).train, make(n=2000, noise=0.3).train
    moved, kept = (1, 0) if make in REGRESSION else (0, 1)
    assert (noisy[moved] - clean[moved]).std() == pytest.approx(0.3, rel=0.05)
    assert np.array_equal(noisy[kept], clean[kept])


@pytest.mark.parametrize(
    "data",
    [*(make() for make in CLASSIFICATION), spiral(classes=3), blobs(classes=4)],
    ids=lambda data: f"{data.name}-{len(data.classes)}",
)
def test_the_nearest_neighbour_tells_the_class(data):
    (X, y), (X_test, y_test) = data.train, data.test
    nearest = np.linalg.norm(X_test[:, None] - X, axis=-1).argmin(axis=1)
    assert (y[nearest] == y_test).mean() >= 0.95


def test_clean_moons_are_half_circles():
    X, y = moons(noise=0).train
    arc = np.where(y[:, None] == 0, X, -X) + np.array([0.5, 0.25])
    np.testing.assert_allclose(np.hypot(*arc.T), 1, atol=1e-6)
    assert arc[:, 1].min() >= 0


def test_clean_regression_targets_follow_their_formulas():
    X, y = plane(noise=0).train
    np.testing.assert_allclose(y, X @ [[0.25], [0.25]], atol=1e-6)
    X, y = bumps(noise=0).train
    expected = np.cos(0.75 * np.pi * X[:, :1]) * np.sin(0.5 * np.pi * X[:, 1:])
    np.testing.assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        *(("n", n) for n in (9, -1, 10**12, 50.5, "50")),
        *(("noise", noise) for noise in (-0.1, np.nan, np.inf, 1e40, None, "0.1")),
        *(("seed", seed) for seed in (-1, 0.5, True)),
        *(("classes", classes) for classes in (1, 101, 2.5, None)),
    ],
)
@pytest.mark.parametrize("make", [spiral, blobs])
def test_a_bad_argument_is_named(make, argument, value):
    with pytest.raises((TypeError, ValueError), match=f"^{argument} must be"):
        make(**{argument: value})
