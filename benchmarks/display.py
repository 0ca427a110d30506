"""Times every repr on a 10,000-node graph and a 10-million-element tensor, and a stepper's move.

Run `python benchmarks/display.py`. It exits with 1 if anything is past its limit. Each thing is
built anew and shown once, so no cache helps, though the display package is already imported.
"""

import sys
import time

import numpy as np

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.display import bundle

REPR_SECONDS, REPR_BYTES, MOVE_SECONDS = 1.0, 1_000_000, 0.1
NODES, ELEMENTS = 10_000, 10_000_000


def classifier(layers):
    model = nn.Sequential(*layers)
    x, y = al.input("x", (None, layers[0].in_features)), al.target("y", (None,), dtype=int)
    graph = al.Graph(loss=al.softmax_cross_entropy(model(x), y))
    return model, graph, graph.compile(optim.Adam(model.parameters()))


def deep_network():
    """A linear layer and its tanh are four nodes."""
    return classifier([layer for _ in range(NODES // 4) for layer in (nn.Linear(4, 4), nn.Tanh())])


def scalar_chain():
    x = al.parameter(0.5, "x")
    for _ in range(NODES - 1):
        x = al.sin(x)
    return x


def large_things():
    for shape, dtype in [
        ((ELEMENTS,), np.float64),
        ((4000, ELEMENTS // 4000), np.float32),
        ((10,) * 7, np.float16),
    ]:
        weight = al.parameter(np.random.default_rng(0).normal(size=shape).astype(dtype))
        weight.grad = weight.value
        yield f"{weight.ndim}-d {weight.dtype} tensor with gradient", weight
    yield "trace of that tensor", al.trace(al.tanh(weight).max())
    chain = scalar_chain()
    yield "chain: tensor", chain
    yield "chain: graph", al.Graph(chain)
    yield "chain: trace", al.trace(chain)
    model, graph, program = deep_network()
    yield "network: module", model
    yield "network: optimizer", program.optimizer
    yield "network: graph", graph
    yield "network: view", graph.view(graph.nodes)
    yield "network: program", program
    yield "network: schedule", (schedule := program.schedule())
    yield "network: source", schedule.source
    yield "network: memory plan", schedule.memory_plan
    yield "network: passes", schedule.passes
    yield "network: trace", program.trace(np.ones((2, 4)), [0, 1])


def traces():
    X, y = (array[:32] for array in al.datasets.digits().train)
    _, _, program = classifier([nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)])
    a, b = al.parameter(2.0, "a"), al.parameter(5.0, "b")
    yield "scalar circuit", al.trace(al.log(a) + a * b - al.sin(b))
    yield "digits, plain", program.trace(X, y)
    yield "digits, optimized", program.trace(X, y, optimized=True)
    yield "chain", al.trace(scalar_chain())


def seconds_for(action, *arguments):
    start = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - start, result


def main():
    bundle(al.tensor(np.ones((20, 20))))  # loads Matplotlib
    bundle(al.Graph(al.exp(al.tensor(1.0))))  # and Graphviz
    passed = True
    print(f"{'repr':42}{'seconds':>9}{'kB':>8}")
    for name, thing in large_things():
        seconds, forms = seconds_for(bundle, thing)
        size = sum(len(form.encode()) for form in forms.values())
        passed &= (fits := seconds < REPR_SECONDS and size < REPR_BYTES)
        print(f"{name:42}{seconds:9.2f}{size / 1000:8.0f}{'' if fits else '  past the limit'}")
    print(f"\n{'stepper move, in the kernel':42}{'median ms':>9}{'worst':>8}")
    for name, trace in traces():
        stepper = al.Stepper(trace)
        positions = range(1, len(trace.schedule) + 1, len(trace.schedule) // 100 + 1)
        moves = [1000 * seconds_for(setattr, stepper, "position", n)[0] for n in positions]
        passed &= (fits := max(moves) < 1000 * MOVE_SECONDS)
        print(
            f"{name:42}{np.median(moves):9.1f}{max(moves):8.1f}{'' if fits else '  past the limit'}"
        )
    return passed


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
