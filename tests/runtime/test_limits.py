from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.backends.numpy import executable
from tests.support import batch, classifier, same_state

GIB = 1024**3


def needing(gibibytes):
    return al.Graph(al.exp(al.input("x", (gibibytes * GIB // 4,)))).compile().schedule("predict")


def test_the_memory_limit_follows_the_machine_and_the_hub(monkeypatch):
    monkeypatch.delenv("MEM_LIMIT", raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=24 * GIB))
    assert needing(17).peak_bytes == 17 * GIB
    with pytest.raises(al.GraphError, match="limit of 18 GiB"):
        needing(19)
    for limit in (str(2 * GIB), "2G", "2048m"):
        monkeypatch.setenv("MEM_LIMIT", limit)
        with pytest.raises(al.GraphError, match="limit of 2 GiB"):
            needing(3)
    monkeypatch.setattr(al.compiler.memory, "MAX_BYTES", 4 * GIB)
    assert needing(3).peak_bytes == 3 * GIB


def history(rounds=14):
    al.seed(0)
    layers = nn.Linear(4, 1100), nn.BatchNorm1d(1100), nn.ReLU(), nn.Dropout(), nn.Linear(1100, 3)
    model, (X, y) = nn.Sequential(*layers), batch()
    program = classifier(model, 4, optim.Adam(model.parameters()))
    losses = [program.step(X, y) for _ in range(rounds)]
    return model.state_dict() | {"losses": np.array(losses)}, program


def test_a_very_long_schedule_gives_the_same_bits_before_and_after_its_source_is_written(
    monkeypatch,
):
    expected, _ = history()
    monkeypatch.setattr(executable, "LONG", 0)
    assert same_state(history()[0], expected)
    for rounds, is_written in [(3, False), (14, True)]:
        program, (X, y) = history(rounds)[1], batch()
        (runner,) = program._cache.runners.values()
        assert ("code" in vars(runner.schedule.executable)) == is_written
        with pytest.raises(ValueError, match=r"label 3 .*forward step \d+"):
            program.step(X, y + 1)


def test_a_long_source_is_compiled_in_parts(monkeypatch):
    expected, _ = history()
    monkeypatch.setattr("autograd_lab.backends.numpy.source.LONGEST", 3)
    state, program = history()
    assert same_state(state, expected) and "def run_part_2(" in program.schedule().source
