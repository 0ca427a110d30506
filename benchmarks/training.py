"""A full training step beside PyTorch and jax.jit. Arguments pick workloads by title."""

import copy
import os
import sys

import numpy as np

import autograd_lab as al
from benchmarks import models, steppers
from benchmarks.timing import compare, duration, print_table, ratio

BACK_ENDS = ("numpy", "native")


def products_alone(workload):
    """The matrix products of a step, by NumPy's BLAS, into arrays that exist already."""
    program, random, jobs = al.compile(workload.ours), np.random.default_rng(0), []
    program.loss(*workload.data)
    for step in program.schedule("backward", batch=len(workload.data[0])):
        if step.op == "matmul":
            a, b = (random.standard_normal(x.shape, np.float32) for x in step.inputs)
            a = a.reshape(-1, a.shape[-1]) if b.ndim == 2 else a
            jobs.append((a, b, a @ b))
    return lambda: [np.matmul(*job) for job in jobs]


def rows(words):
    for rule in ("SGD", "Adam"):
        for workload in models.workloads():
            if not all(word in f"{workload.title} {rule}" for word in words):
                continue
            steps = {
                "torch": steppers.pytorch(workload, rule),
                "jax": steppers.jax_jit(workload, rule),
            }
            steps |= {
                name: steppers.ours(copy.deepcopy(workload), rule, name) for name in BACK_ENDS
            }
            losses = [[step() for _ in range(3)] for step in steps.values()]
            np.testing.assert_allclose(losses[1:], [losses[0]] * 3, rtol=1e-3)
            if "512" in workload.title or "GPT" in workload.title:
                steps["products"] = products_alone(workload)
            times, cells = compare(steps), []
            peer = min("torch", "jax", key=times.get)
            for ours in map(times.get, BACK_ENDS):
                share = f" ({ratio(ours, times['products'])} × products)" if len(times) > 4 else ""
                cells += [duration(ours) + share, ratio(times[peer], ours)]
            yield workload.title, rule, {"torch": "PyTorch", "jax": "JAX"}[peer], *cells


def main(*words):
    header = ["Model", "Optimizer", "Faster peer", "NumPy", "× peer", "Native", "× peer"]
    print_table(f"Training steps on {len(os.sched_getaffinity(0))} core(s)", header, rows(words))


if __name__ == "__main__":
    main(*sys.argv[1:])
