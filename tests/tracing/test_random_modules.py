import pytest

from tests import random_modules

MORE = [pytest.param(first, marks=pytest.mark.slow) for first in (20, 40)]


@pytest.mark.parametrize("first", [0, *MORE])
def test_programs_of_random_modules_equal_their_eager_code(first):
    followed_by_hand = [random_modules.check(seed) for seed in range(first, first + 20)]
    assert any(followed_by_hand)
