"""Fixed costs: an eager scalar op, a new process, and compiling."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import autograd
import autograd.numpy
import mygrad
import torch

import autograd_lab as al
from benchmarks import models, steppers
from benchmarks.timing import compare, duration, once, print_table, ratio

LINKS = 50


def chain(x, tanh):
    y = x
    for _ in range(LINKS):
        y = tanh(y * x + 0.5)
    return y


def scalar_op():
    calls = {
        "ours": lambda: chain(al.parameter(0.7), al.tanh).backward(),
        "HIPS autograd": lambda: autograd.grad(chain)(0.7, autograd.numpy.tanh),
        "MyGrad": lambda: chain(mygrad.tensor(0.7), mygrad.tanh).backward(),
        "PyTorch": lambda: chain(torch.tensor(0.7, requires_grad=True), torch.tanh).backward(),
    }
    return {name: seconds / (3 * LINKS) for name, seconds in compare(calls).items()}


FIRST_STEP = {
    "ours": """
import autograd_lab as al
from autograd_lab import nn
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
al.compile(model, al.softmax_cross_entropy, al.optim.SGD(model.parameters())).step(X, y)
""",
    "PyTorch": """
import torch
from torch import nn
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimizer = torch.optim.SGD(model.parameters())
nn.functional.cross_entropy(model(torch.tensor(X)), torch.tensor(y)).backward()
optimizer.step()
""",
    "JAX": """
import jax
def loss(w):
    logits = jax.nn.relu(X @ w[0] + w[1]) @ w[2] + w[3]
    return -jax.nn.log_softmax(logits)[np.arange(64), y].mean()
w = [np.ones(shape, "f") for shape in [(64, 64), (64,), (64, 10), (10,)]]
jax.block_until_ready(jax.jit(lambda w: [a - 0.1 * g for a, g in zip(w, jax.grad(loss)(w))])(w))
""",
}
FIRST_STEP["native"] = FIRST_STEP["ours"].replace("())).step", '()), backend="native").step')
BEFORE = 'import numpy as np\nX, y = np.ones((64, 64), "f"), np.arange(64) % 10'
AFTER = 'print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], flush=True)'


def new_process(scripts=FIRST_STEP, rounds=5, environment=None):
    """Seconds until the first step is done, and peak megabytes."""
    seconds, megabytes = {name: [] for name in scripts}, {}
    for _ in range(rounds):
        for name, script in scripts.items():
            start, command = time.perf_counter(), [sys.executable, "-c", BEFORE + script + AFTER]
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
                megabytes[name] = int(process.stdout.readline()) / 1024
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in seconds.items()}, megabytes


def compiling():
    times = {"ours": [], "JAX": []}
    for width in range(60, 65):  # a new width each time, so that neither can reuse anything
        workload = models.MLP(*[width] * 10, 10, batch=64)
        times["JAX"].append(once(steppers.jax_jit(workload, "Adam")))
        times["ours"].append(once(lambda workload=workload: steppers.ours(workload, "Adam")()))
    return {name: statistics.median(each) for name, each in times.items()}


def main():
    def row(title, costs, unit=duration):
        ours = costs.pop("ours")
        return title, unit(ours), ", ".join(f"{n} {ratio(c, ours)}" for n, c in costs.items())

    with tempfile.TemporaryDirectory() as empty:
        caches = os.environ | {
            "XDG_CACHE_HOME": empty,
            "NUMBA_CACHE_DIR": empty,
            "TQDM_DISABLE": "1",
        }
        cold = new_process({"native": FIRST_STEP["native"]}, 1, caches)[0]["native"]
        seconds, megabytes = new_process(environment=caches)
    warm, peers = seconds.pop("native"), {name: seconds[name] for name in ("PyTorch", "JAX")}
    del megabytes["native"]
    rows = [
        row("Eager scalar op, forward and backward", scalar_op()),
        row("New process to first trained step", seconds),
        row("The same, native, with an empty cache", {"ours": cold, **peers}),
        row("The same, native, from the cache", {"ours": warm, **peers}),
        row("Peak memory with the NumPy back end", megabytes, "{:.0f} MB".format),
        row("Compiling a 10-layer MLP's Adam step", compiling()),
    ]
    print_table("Fixed costs", ["Work", "Ours", "Theirs, as a multiple"], rows)


if __name__ == "__main__":
    main()
