"""A full training step beside PyTorch and jax.jit. Arguments pick workloads by title."""

import os
import sys

import numpy as np

from benchmarks import models, steppers
from benchmarks.timing import compare, duration, print_table, ratio


def products_alone(workload):
    """The matrix products of an MLP's step, into arrays that exist already."""
    random, rows, jobs = np.random.default_rng(0), len(workload.data[0]), []
    for i, layer in enumerate(workload.layers):
        w = layer.weight.value
        x, g = (random.standard_normal((rows, n), np.float32) for n in w.shape[::-1])
        jobs += [(a, b, a @ b) for a, b in [(x, w.T), (g.T, x), (g, w)][: 3 if i else 2]]
    return lambda: [np.matmul(*job) for job in jobs]


def rows(words):
    for rule in ("SGD", "Adam"):
        for workload in models.workloads():
            if not all(word in f"{workload.title} {rule}" for word in words):
                continue
            makers = {"torch": steppers.pytorch, "jax": steppers.jax_jit, "ours": steppers.ours}
            steps = {name: make(workload, rule) for name, make in makers.items()}
            losses = [[step() for _ in range(3)] for step in steps.values()]
            np.testing.assert_allclose(losses[:2], [losses[2]] * 2, rtol=1e-3)
            if "512" in workload.title and rule == "SGD":
                steps["products"] = products_alone(workload)
            times = compare(steps)
            ours = times["ours"]
            note = f" ({ratio(ours, times['products'])} × its products)" if len(times) > 3 else ""
            speeds = ratio(times["torch"], ours), ratio(times["jax"], ours)
            yield workload.title, rule, duration(ours) + note, *speeds


def main(*words):
    header = ["Model", "Optimizer", "Our step", "× PyTorch", "× JAX"]
    print_table(f"Training steps on {len(os.sched_getaffinity(0))} core(s)", header, rows(words))


if __name__ == "__main__":
    main(*sys.argv[1:])
