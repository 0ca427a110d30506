"""A full training step of a workload in each library, as a function that returns the loss."""

import jax
import jax.numpy as jnp
import torch

import autograd_lab as al
from autograd_lab import optim

LR = 1e-3


def ours(workload, rule, backend="numpy"):
    optimizer = getattr(optim, rule)(workload.parameters(), lr=LR)
    step, data = al.compile(workload.ours, optimizer=optimizer, backend=backend).step, workload.data
    return lambda: step(*data)


def pytorch(workload, rule):
    """Eager, with the fused optimizer."""
    weights = {name: torch.tensor(array) for name, array in workload.state_dict().items()}
    trained = [weights[name].requires_grad_() for name, _ in workload.named_parameters()]
    optimizer = getattr(torch.optim, rule)(trained, lr=LR, fused=True)
    data = [torch.tensor(array) for array in workload.data]

    def step():
        optimizer.zero_grad()
        loss = workload.torch(weights, *data)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def jax_jit(workload, rule):
    """One jitted function with donated buffers, on data that is already on the device."""
    others = {name: jnp.array(array) for name, array in workload.state_dict().items()}
    weights = {name: others.pop(name) for name, _ in workload.named_parameters()}
    zeros = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
    state = [weights, others, (*zeros, jnp.array(0.0)) if rule == "Adam" else ()]
    data = [jnp.array(array) for array in workload.data]

    def update(weights, others, moments, *data):
        objective = jax.value_and_grad(lambda w: workload.jax(w | others, *data), has_aux=True)
        (loss, changed), direction = objective(weights)
        if moments:
            m, v, t = moments
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, direction)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, direction)
            moments, first, second = (m, v, t + 1), 1 - 0.9 ** (t + 1), 1 - 0.999 ** (t + 1)
            direction = jax.tree.map(lambda m, v: m / first / (jnp.sqrt(v / second) + 1e-8), m, v)
        weights = jax.tree.map(lambda w, d: w - LR * d, weights, direction)
        return loss, [weights, others | changed, moments]

    jitted = jax.jit(update, donate_argnums=(0, 1, 2))

    def step():
        loss, state[:] = jitted(*state, *data)
        return float(loss)

    return step
