"""The timed models, at their timed sizes, compute what PyTorch's and JAX's do."""

import pytest

from benchmarks import models, steppers
from tests.support import close


@pytest.mark.parametrize("rule", ["SGD", "Adam"])
@pytest.mark.parametrize("position", range(len(models.workloads())))
def test_all_three_libraries_take_the_same_steps(position, rule):
    workload = models.workloads()[position]
    steps = [make(workload, rule) for make in (steppers.pytorch, steppers.jax_jit, steppers.ours)]
    torch_losses, jax_losses, losses = ([step() for _ in range(5)] for step in steps)
    close(losses, torch_losses, 2e-4)
    close(losses, jax_losses, 2e-4)
    assert losses[-1] < losses[0]
