"""Ctrl-C and Pause stop native code between whole steps."""

import signal

import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.backends.native import executable, team
from tests.interrupts import interrupt
from tests.training.programs import blobs, state_of
from tests.widgets.page import frame, press_run


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Windows has no interval timer")
@pytest.mark.parametrize("name", ["program_step", "program_backward"])
@pytest.mark.parametrize("stretch", [executable.STRETCH, 200])
def test_an_interrupt_leaves_no_step_half_done(name, stretch, threads, monkeypatch):
    monkeypatch.setattr(executable, "STRETCH", stretch)
    before = [library.num_threads for library in team._blas().lib_controllers]
    interrupt(name, 100, "native")
    assert [library.num_threads for library in team._blas().lib_controllers] == before


def test_pause_stops_a_live_run_after_whole_steps(threads):
    def trainer():
        al.seed(0)
        (X, y), hidden = blobs(), (nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.25))
        model = nn.Sequential(nn.Linear(X.shape[1], 8), *hidden, nn.Linear(8, y.max() + 1))
        optimizer = optim.Adam(model.parameters())
        program = al.compile(model, al.softmax_cross_entropy, optimizer, backend="native")
        return model, al.Trainer(program, (X, y), batch_size=8)

    model, live = trainer()
    press_run(live.view.live)
    while live.steps < 20:
        frame(live.view.live)
        assert live.view.live.running
    press_run(live.view.live)
    steps = live.steps
    frame(live.view.live)
    assert live.steps == steps and not live.view.live.running

    expected, stepped = trainer()
    for _ in range(steps):
        stepped.step()
    assert state_of(model) == state_of(expected)
