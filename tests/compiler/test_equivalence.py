import pytest

from tests import random_graphs


@pytest.mark.parametrize("first", range(0, 200, 20))
def test_eager_plain_optimized_and_finite_differences_agree_on_random_graphs(first):
    with_finite_differences = [random_graphs.check(seed) for seed in range(first, first + 20)]
    assert sum(with_finite_differences) >= 12


@pytest.mark.parametrize("seed", [21305, 21630])
def test_rare_graphs_with_a_loop_beside_argmax_or_a_frozen_sparse_weight(seed):
    random_graphs.check(seed)
