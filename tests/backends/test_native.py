"""What is particular to the native back end. `tests/native` runs every op on it."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import batch, close, same_state

pytest.importorskip("numba")
X, Y = batch(rows=12)


def pair(make, loss=al.softmax_cross_entropy):
    """The same model and optimizer on both back ends."""
    programs = []
    for backend in ("numpy", "native"):
        al.seed(0)
        model = make()
        programs.append(al.compile(model, loss, optim.Adam(model.parameters()), backend=backend))
    return programs


def network(*middle):
    return nn.Sequential(nn.Linear(4, 5), nn.ReLU(), *middle, nn.Linear(5, 3))


def test_it_trains_as_numpy_does_with_the_same_draws_and_repeats_bit_for_bit():
    programs = [*pair(lambda: network(nn.Dropout())), pair(lambda: network(nn.Dropout()))[1]]
    losses = []
    for program in programs:
        al.seed(1)
        losses.append([program.step(X, Y) for _ in range(10)])
    close(losses[1], losses[0], 1e-5)
    assert losses[1] == losses[2]
    close(programs[1].predict(X), programs[0].predict(X), 1e-5)


@pytest.mark.parametrize(
    ("x", "y"), [(X, Y + 1), (X, Y - 1), (X, Y + 10**15), (X * np.nan, Y), (X * np.inf, Y)]
)
def test_bad_data_gives_numpys_error_and_changes_nothing(x, y):
    messages = []
    for program in pair(lambda: network(nn.Dropout())):
        program.step(X, Y)
        before = program.model.state_dict()
        al.seed(2)
        with pytest.raises((ValueError, al.NumericalError)) as error:
            program.step(x, y)
        messages.append((str(error.value).split("[")[0], al.random.normal().item()))
        assert same_state(program.model.state_dict(), before) and program.optimizer.steps == 1
        assert np.isfinite(program.step(X, Y))
    assert messages[0] == messages[1]


def test_an_update_that_overflows_is_not_kept():
    w = al.parameter(np.float32([1, 3e38]))
    program = al.compile(lambda: -w.max(), None, optim.SGD([w], 1e38), backend="native")
    with pytest.raises(al.NumericalError):
        program.step()
    assert w.tolist() == np.float32([1, 3e38]).tolist()


def test_a_students_op_runs_once_in_each_call_under_any_name():
    calls = []
    own = al.custom_op(lambda x: calls.append(1) or x + 1, lambda g, y, x: g, name="exp")
    program = al.compile(lambda x: al.softmax(own(2 * x)), backend="native")
    program.predict(X)
    calls.clear()
    assert program.predict(np.float32([[np.inf, 0, 0, 0]] * 12))[0].tolist() == [1, 0, 0, 0]
    assert len(calls) == 1
    close(program.predict(X), al.softmax(2 * X + 1).value, 1e-6)


def test_the_source_and_the_drawing_show_which_steps_share_a_loop():
    program = pair(network)[1]
    program.step(X, Y)
    schedule = program.schedule()
    loops = {step.op: step.loop for step in reversed(schedule)}
    assert loops["add_bias"] == loops["relu"] == "A" and loops["matmul"] is None
    assert (
        len({step.loop for step in schedule if step.phase == "update" and step.op != "pack"}) == 1
    )
    assert "run as one loop" in schedule.draw().svg and "# NumPy" not in schedule.source
    assert "def loop_1(" in schedule.source and schedule[3].code.startswith("loop_1(")
    assert program.trace(X, Y, optimized=True).profile(2).seconds


def test_new_sizes_compile_nothing_new():
    from autograd_lab.backends.native import compiling

    program = pair(network)[1]
    program.step(X, Y)
    count = len(compiling._compiled)
    for rows in (7, 20, 33):
        program.step(*batch(rows))
    assert len(compiling._compiled) == count


def test_a_second_process_finds_the_machine_code_on_disk():
    script = """
import autograd_lab as al
from autograd_lab.backends.native import compiling
assert al.compile(lambda x: 3 * x + 1, backend="native").predict([1.0, 2.0]).tolist() == [4, 7]
print(*(function.cache_hits for function in compiling._compiled.values()))
"""
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs[1].split() == ["1"]


def test_numba_loads_only_when_asked_for_and_its_absence_names_the_cure(monkeypatch):
    script = "import sys, autograd_lab as al; al.compile(al.exp).predict([1]); print(*sys.modules)"
    assert "numba" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(ImportError, match=r"pip install.*native"):
        al.compile(al.exp, backend="native")


def test_a_copy_stays_native():
    program = pair(network)[1]
    program.step(X, Y)
    twins = [copy.deepcopy(program), pickle.loads(pickle.dumps(program))]
    assert [(twin.backend, twin.step(X, Y)) for twin in twins] == [
        ("native", program.step(X, Y))
    ] * 2


def test_threads_repeat_bit_for_bit_notice_a_bad_label_and_leave_blas_as_it_was(monkeypatch):
    from threadpoolctl import threadpool_info

    from autograd_lab.backends.native import tables, team

    monkeypatch.setattr(team, "size", lambda: 3)
    for name, value in {"WORTH_A_TEAM": 0, "SMALLEST_SHARED_TABLE": 0, "SMALLEST_PART": 1}.items():
        monkeypatch.setattr(tables, name, value)
    shared, run = [], team.run
    monkeypatch.setattr(team, "run", lambda *arguments: (shared.append(1), run(*arguments)))
    programs, before = [*pair(network), pair(network)[1]], threadpool_info()
    losses = [[program.step(X, Y) for _ in range(200)] for program in programs]
    close(losses[1], losses[0], 1e-4)
    assert losses[1] == losses[2] and len(shared) == 400
    assert all(library in threadpool_info() for library in before)
    with pytest.raises(ValueError, match="label"):
        programs[1].step(X, np.append(Y[:-1], 3))
