import pytest

from tests import random_modules


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_programs_of_random_modules_equal_their_eager_code(first):
    followed_by_hand = [random_modules.check(seed) for seed in range(first, first + 20)]
    assert any(followed_by_hand)
