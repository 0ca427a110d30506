import pytest

from tests import random_graphs

MORE = [pytest.param(first, marks=pytest.mark.slow) for first in range(40, 200, 20)]


@pytest.mark.parametrize("first", [0, 20, *MORE])
def test_eager_plain_optimized_and_finite_differences_agree_on_random_graphs(first):
    with_finite_differences = [random_graphs.check(seed) for seed in range(first, first + 20)]
    assert sum(with_finite_differences) >= 12
