import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.checkers import Mistake


@pytest.mark.parametrize("constant", ["mean and variance", "variance"])
def test_constant_statistics_are_named_in_a_batch_norm_built_from_primitives(constant):
    x = al.parameter(np.random.default_rng(0).normal(size=(6, 3)))
    centred = x - x.mean(0)
    spread = al.sqrt((centred**2).mean(0) + 1e-5)
    normal = centred / spread
    loss = al.sin(normal).mean()
    loss.backward()
    guess = normal.grad / spread.value
    if constant == "variance":
        guess -= guess.mean(0)
    assert al.check_gradient(x, guess).mistakes == (Mistake.DIAGONAL,)
    assert not al.check_gradient(x, np.cos(guess)).mistakes


def test_a_tiny_constant_factor_is_not_dressed_up_as_other_mistakes():
    almost = al.custom_op(lambda a: a * a, lambda grad, output, a: grad * 2.001 * a)
    assert al.gradcheck(almost, [1.0, 2.0, 3.0]).mistakes == (Mistake.FACTOR,)
