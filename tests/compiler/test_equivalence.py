import pytest

from tests import random_graphs


@pytest.mark.parametrize("first", range(0, 200, 20))
def test_eager_plain_optimized_and_finite_differences_agree_on_random_graphs(first):
    with_finite_differences = [random_graphs.check(seed) for seed in range(first, first + 20)]
    assert sum(with_finite_differences) >= 12
