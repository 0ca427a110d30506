"""Large arrays are summed and searched by other means than small ones."""

import itertools

import numpy as np
import pytest
from scipy import special

import autograd_lab as al
from tests.support import close

AXES = [None, -1, *(axes for n in (1, 2, 3) for axes in itertools.permutations(range(3), n))]
NUMPY = {
    al.sum: np.sum,
    al.mean: np.mean,
    al.max: np.max,
    al.min: np.min,
    al.softmax: special.softmax,
    al.log_softmax: special.log_softmax,
    al.logsumexp: special.logsumexp,
}


@pytest.mark.parametrize("op", NUMPY, ids=lambda op: op.__name__)
@pytest.mark.parametrize("shape", [(90, 20, 5), (2, 3, 1500), (1, 9000, 1)])
def test_every_choice_of_axes_and_layout_matches_numpy(op, shape):
    x = np.random.default_rng(0).normal(size=shape)
    for tensor, axis in itertools.product([al.tensor(x), al.tensor(x.T).T], AXES):
        close(op(tensor, axis).value, NUMPY[op](x, axis))


def test_infinities_and_nans_stay_in_their_own_rows():
    x = np.ones((3000, 3), np.float32)
    x[0, 1], x[1, 2], x[2, 0] = np.inf, np.nan, -np.inf
    for op in (al.sum, al.max, al.min):
        np.testing.assert_array_equal(op(x, -1).value, NUMPY[op](x, -1))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((4, 8192), 1), ((60_000, 3, 4), (0, 2)), ((100_000, 2), 0)],
)
def test_long_float32_sums_keep_their_digits(shape, axis):
    np.testing.assert_allclose(al.mean(np.full(shape, 0.1, "f4"), axis).value, 0.1, rtol=3e-7)


def test_a_sum_does_not_depend_on_how_its_matrix_lies():
    x = al.tensor(np.full((60_000, 4), 0.1, "f4"))
    assert np.array_equal((x.T * 1).sum(1).value, x.sum(0).value)
