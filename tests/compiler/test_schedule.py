import ast
import dataclasses

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.debug.schedule import FOLDED_AWAY
from tests.support import batch, classifier, close

X, Y = batch()


def mlp(depth=1, width=6, optimize=True):
    hidden = [layer for _ in range(depth - 1) for layer in (nn.Linear(width, width), nn.ReLU())]
    model = nn.Sequential(nn.Linear(4, width), nn.ReLU(), *hidden, nn.Linear(width, 3))
    return classifier(model, 4, optim.SGD(model.parameters(), lr=0.1), optimize)


@pytest.mark.parametrize("optimize", [False, True])
def test_steps_are_numbered_and_immutable_and_know_their_lines(optimize):
    program = mlp(optimize=optimize)
    phases = {"predict": 1, "loss": 1, "backward": 2, "step": 3}
    for kind, count in phases.items():
        schedule = program.schedule(kind, batch=5)
        assert [step.number for step in schedule] == list(range(1, len(schedule) + 1))
        order = [("forward", "backward", "update").index(step.phase) for step in schedule]
        assert order == sorted(order) and len(set(order)) == count
        written = [(s.number, line) for s in schedule for line in s.code.splitlines()]
        lines = {
            (int(line.split()[-1]), line.rpartition("#")[0].strip())
            for line in schedule.source.splitlines()
            if line[-1:].isdigit()
        }
        assert lines == {pair for pair in written if pair[1] != FOLDED_AWAY}
        assert optimize or len(lines) == len(schedule)
        ast.parse(schedule.source)
    with pytest.raises(dataclasses.FrozenInstanceError):
        schedule[0].op = "relu"


def test_each_backward_step_knows_its_forward_step():
    schedule = mlp(optimize=False).schedule("backward")
    origins = {schedule[step.origin - 1].op for step in schedule if step.phase == "backward"}
    assert origins == {"transpose", "matmul", "add_bias", "relu", "softmax", "cross_entropy"}


def test_flops_count_the_products_and_no_gradient_goes_to_the_data():
    x, w = al.input("x", (None, 100)), al.parameter(np.ones((100, 50), np.float32))
    program = al.Graph(x @ w, loss=(x @ w).sum()).compile(optimize=False)
    product = 2 * 32 * 100 * 50
    assert program.schedule("predict").flops == product
    assert 2 * product < program.schedule("backward").flops < 2.1 * product


def test_bad_requests_are_refused():
    program = mlp()
    with pytest.raises(al.GraphError, match="predict, loss, backward, step"):
        program.schedule("train")
    with pytest.raises(al.ShapeError, match="batch"):
        program.schedule("step", rows=3)
    with pytest.raises(al.GraphError, match=r"GiB, past the limit"):
        program.schedule("step", batch=10**10)


def test_a_deep_network_needs_under_half_the_plain_memory():
    plain, optimized = (
        mlp(10, 128, flag).schedule("backward", batch=256) for flag in (False, True)
    )
    assert optimized.peak_bytes <= plain.peak_bytes / 2
    for schedule in (plain, optimized):
        ends = {}
        for life in schedule.memory_plan.lifetimes:  # a buffer is handed on only when it is free
            assert life.first >= ends.get(life.buffer, 0)
            assert life.nbytes <= schedule.memory_plan.buffer_sizes[life.buffer]
            ends[life.buffer] = life.last


def changes(output, name):
    records = al.Graph(output).compile().schedule("predict").passes
    return [change for record in records if record.name == name for change in record.examples]


def test_each_pass_reports_what_it_changed():
    x = al.input("x", (None, 3))
    assert ("exp(0)", "1") in changes(x * al.exp(0.0), "fold constants")
    assert ("multiply(x, 1)", "x") in changes(x * 1, "simplify")
    assert ("sin(x)", "sin(x)") in changes(al.sin(x) + al.sin(x), "merge common subexpressions")
    dead = mlp().schedule("predict").passes[0]
    assert (dead.name, dead.changed) == ("remove dead steps", 1)
    assert mlp().schedule("backward").source.count(" row_softmax(") == 1  # the loss shares it


@pytest.mark.parametrize(
    "name", ["run", "lambda", "exp", "t1", "a b\nimport os", 'x"); y = ("', "α", "1", "_", "None"]
)
def test_a_name_is_only_ever_a_name_in_the_source(name):
    x = al.input(name, (None,))
    twice = al.custom_op(lambda v: 2 * v, lambda grad, y, v: 2 * grad, name)
    y = twice(al.exp(x).named(name)) + al.parameter(1.0, name)
    for optimize in (False, True):
        program = al.Graph({name: y}).compile(optimize=optimize)
        assert program.predict(**{name: [0]})[name] == 3
        assert program.schedule("predict").source.isascii()


def test_a_trace_has_every_value_and_gradient_and_changes_nothing():
    norm, x = nn.BatchNorm1d(4), al.input("x", (None, 4))
    hidden = al.dropout(norm(x)).named("hidden")
    unused = al.exp(hidden)
    loss = al.square(hidden).sum()
    program = al.Graph(unused, loss=loss).compile(optim.SGD(norm.parameters()))
    trace = program.trace(X)
    close(trace.gradients[hidden], 2 * trace.values["hidden"])
    assert trace.gradients[x].shape == X.shape and not trace.gradients[unused].any()
    assert set(trace.gradients) <= set(trace.values) and "hidden" in dict(trace.gradients)
    assert norm.num_batches_tracked.item() == 0 and norm.weight.grad is None
    close(program.backward(X), trace.values[loss], 1e-6)  # even the dropout mask is still to come
    close(norm.weight.grad, trace.gradients[norm.weight], 1e-5)


def test_an_optimized_trace_has_what_survives():
    program = mlp()
    plain, optimized = program.trace(X, Y), program.trace(X, Y, optimized=True)
    close(optimized.gradients["0.weight"], plain.gradients["0.weight"], 1e-6)
    close(optimized.values["loss"], plain.values["loss"], 1e-6)
    assert "output" in plain.values and "output" not in optimized.values
    with pytest.raises(al.GraphError, match="does not compute"):
        optimized.gradients["x"]


def traces(f, value):
    x = al.parameter(value, "x")
    return al.trace(f(x)), al.Graph(loss=f(x)).compile().trace()


@pytest.mark.parametrize(
    ("f", "value", "phase", "words"),
    [
        (lambda x: al.where(x >= 0, x, al.sqrt(-x)), 1.0, "forward", "sqrt.* = -1.*second where"),
        (lambda x: al.sqrt(x), 0.0, "backward", "infinity.*for sqrt.*slope at 0"),
        (lambda x: al.exp(x) / al.exp(x), 1000.0, "forward", "exp.*x = 1000.*overflowed"),
        (lambda x: al.log(x).sum(), [1.0, -2.0], "forward", "NaN.*x = -2"),
        (lambda x: al.softmax(x - np.inf).sum(), [1.0], "forward", "softmax.*masked"),
    ],
)
def test_first_nonfinite_names_the_step_its_operands_the_line_and_the_cure(f, value, phase, words):
    for trace in traces(f, value):
        finding = trace.first_nonfinite()
        assert finding.step.phase == phase and finding.line.file == __file__
        with pytest.raises(ArithmeticError, match=f"(?s){words}"):
            raise ArithmeticError(finding)


KEEP = np.array([True, False])


@pytest.mark.parametrize(
    "masked",
    [
        lambda x: x + np.array([0, -np.inf]),
        lambda x: x + al.tensor([0, -np.inf]),
        lambda x: al.where(KEEP, x, -np.inf),
        lambda x: x + al.log(KEEP),
    ],
)
def test_a_deliberate_mask_is_not_a_finding(masked):
    for trace in traces(lambda x: (al.softmax(masked(x) / 2) * x).sum(), [1.0, 2.0]):
        assert trace.first_nonfinite() is None


def test_a_trace_records_nan_data_without_raising():
    finding = mlp().trace(X * np.nan, Y).first_nonfinite()
    assert finding.step is None and "input x" in str(finding)


@pytest.mark.parametrize(
    ("key", "shown"),
    [
        (np.s_[0], "index(x, key=[0])"),
        (np.s_[:, 1::2], "index(x, key=[:, 1::2])"),
        (np.s_[..., None, :-1], "index(x, key=[..., None, :-1])"),
        (np.s_[[1, 1]], "index(x, c1)"),
        (np.s_[:, [1, 1]], "index(x, c1, key=[:, ·])"),
    ],
)
def test_a_step_shows_its_index_as_it_was_written(key, shown):
    (step,) = al.Graph(al.input("x", (2, 4))[key]).compile().schedule()
    assert shown in repr(step)
