"""Sends real interrupts into a running call. `python -m tests.interrupts 2000` sends many."""

import signal
import sys
import tempfile
import time

import numpy as np

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.core.context import context
from tests.support import batch

X, Y = batch()


class Carrying(nn.Module):
    def forward(self, x):
        self.h = self.h + x.sum(0)
        return self.h


class Run:
    """Each method is one piece of work. It must leave `state()` as before or as after it."""

    def __init__(self, folder, backend):
        layers = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3)
        self.model = nn.Sequential(*layers)
        self.optimizer = optim.Adam(self.model.parameters(), lr=0.01)
        self.program = al.compile(
            self.model, al.softmax_cross_entropy, self.optimizer, backend=backend
        )
        self.carrying = Carrying()
        self.start, self.other = f"{folder}/start", f"{folder}/other"
        al.save(self.start, self.model, self.optimizer)
        self.optimizer.lr, self.optimizer.eps = 0.5, 1e-3
        self.program.step(X, Y)
        al.save(self.other, self.model, self.optimizer)
        self.other_state = self.model.state_dict()
        self.loss = al.softmax_cross_entropy(self.model(X), Y)

    def reset(self):
        self.carrying.h = al.tensor(np.zeros(4, np.float32))
        al.load(self.start, self.model, self.optimizer)
        for weight in self.model.parameters():
            weight.grad = np.ones(weight.shape)

    def state(self):
        weights, optimizer = self.optimizer.parameters, self.optimizer
        arrays = [*self.model.state_dict().values(), *(weight.grad for weight in weights)]
        arrays += [slot.value for weight in weights for slot in optimizer.state(weight).values()]
        arrays.append(self.carrying.h.value)
        return [array.tobytes() for array in arrays], optimizer.steps, optimizer.lr, optimizer.eps

    def forward(self):
        self.model(X)

    def no_grad(self):
        for _ in range(20):
            with al.no_grad():
                pass

    def backward(self):
        self.loss.backward()

    def step(self):
        self.optimizer.step()

    def load(self):
        al.load(self.other, self.model, self.optimizer)

    def load_state_dict(self):
        self.model.load_state_dict(self.other_state)

    def program_backward(self):
        self.program.backward(X, Y)

    def program_step(self):
        self.program.step(X, Y)

    def tracing(self):
        (program := al.compile(self.carrying)).predict(X)
        return program.graph


WORK = [name for name in vars(Run) if name not in ("reset", "state") and name[0] != "_"]


def interrupt(name, count, backend="numpy"):
    """Interrupt a piece of work `count` times, at random moments, and check what each leaves."""
    with tempfile.TemporaryDirectory() as folder:
        run, random = Run(folder, backend), np.random.default_rng(0)
        work, durations = getattr(run, name), []
        for _ in range(3):
            run.reset()
            before, settings, start = run.state(), dict(vars(context)), time.perf_counter()
            work()
            durations.append(time.perf_counter() - start)
        after, usual = run.state(), signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            while count:
                run.reset()
                is_done = False
                try:
                    signal.setitimer(signal.ITIMER_REAL, 1e-6 + random.random() * min(durations))
                    work()
                    is_done = True
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    count -= not is_done
                    assert vars(context) == settings, name
                assert run.state() in (before, after), name
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, usual)


if __name__ == "__main__":
    for name in WORK:
        interrupt(name, int(sys.argv[1]))
        print(f"{name}: {sys.argv[1]} interrupts left nothing half done")
