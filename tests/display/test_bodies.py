import itertools

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.display.memory_chart import bar_spans
from autograd_lab.widgets.stepper_walk import Walk
from tests.display.things import checkpointed, classifier, horner, page, words

V = np.array([1.0, 2.0, 3.0])


def weight():
    return al.parameter(0.5, "w")


def repeated(function, times, x):
    for _ in range(times):
        x = function(x)
    return x


def long_body(steps=400):
    return al.scan(lambda c, x: (repeated(al.sin, steps, c) + x, None), weight(), V)[0]


def nested(depth, start):
    def body(c, x):
        return al.sin(nested(depth - 1, c) * x if depth > 1 else c * x), None

    return al.scan(body, start, V[:2])[0]


def branch_inside(w):
    return al.scan(lambda c, x: (al.cond(x > 1.5, al.sin, al.exp, c), None), w, V)[0]


ODD = {
    "no rows": lambda w: al.scan(lambda c, x: (c * x, None), w, V[:0])[0],
    "no carry": lambda w: al.scan(lambda c, x: (None, x * w), None, V)[1].sum(),
    "no sequence": lambda w: al.scan(lambda c, x: (c * c, None), w, None, length=2)[0],
    "no steps": lambda w: al.scan(lambda c, x: (c, c), w, V)[1].sum(),
    "unread carry": lambda w: al.scan(lambda c, x: (x * w, None), 0.0, V)[0],
    "constant carry": lambda w: al.scan(lambda c, x: (1.0, c * x), w, V)[1].sum(),
    "many carries": lambda w: sum(al.scan(lambda c, x: ([y * x for y in c], None), [w] * 9, V)[0]),
    "branch inside": branch_inside,
    "branch not taken": lambda w: al.cond(w > 1, lambda x: nested(1, x), al.sin, w),
    "nested": lambda w: nested(3, w),
    "in a checkpoint": lambda w: al.checkpoint(lambda x: nested(1, x))(w),
    "second derivative": lambda w: al.grad(lambda x: nested(1, x))(w),
}


def test_a_loop_and_its_reverse_are_frames_with_their_steps_and_the_carry_fed_back():
    trace = al.trace(horner())
    svg = trace.draw().svg.replace("&#45;", "-")
    for number, order in ((1, "first row to last: t = 0 → 2"), (4, "last row to first: t = 2 → 0")):
        assert words(svg, f"step{number}_note0") == [f"3 iterations, {order}"]
        assert f'id="step{number}_next--step{number}_carry"' in svg
        for step in trace.schedule.body(number):
            box = words(svg, f"step{number}_{step.number}")
            assert box[:2] == [f"{number}.{step.number}", step.output.name] and step.op in box[2]


def test_outputs_that_are_only_saved_stay_out_of_the_results():
    trace = al.trace(horner())
    assert len(trace.schedule[0].outputs) > 1
    assert words(trace.draw().svg, "step1")[:3] == ["1", "y", "= scan(1, v, w)"]
    values = page(trace).text.partition("Backward")[0]
    assert "y = " in values and "t_{1}" not in values and "t1_2" not in values
    inner = words(al.trace(nested(2, weight())).draw().svg, "step1_1")
    assert inner[1] == "u1"


def test_the_table_lists_a_body_under_its_step_without_buffers():
    text = page(al.trace(horner()).schedule).text
    assert text.index("1 forwardy = scan(1, v, w)") < text.index("1.1 forwardu1 = multiply(")
    assert "buffer" not in text[text.index("1.1 forward") : text.index("2 backward")]
    assert "buffer" not in page(al.trace(horner()).schedule.body(1)).text


def test_an_iteration_of_the_reverse_loop_shows_its_numbers():
    assert "= 2.75 + 0.75 = 3.5" in page(al.trace(horner()).iteration(4, 1)).text


def test_a_graph_and_a_tensor_list_the_body():
    lines = ["u1 = multiply(carry, w)", "u2 = add(u1, v[t])", "next carry = u2"]
    assert {*lines, "carry"} <= set(words(al.Graph(horner()).draw().svg))
    assert "\n".join(lines) in page(horner()).text
    assert "u2 = tanh(u1)" in words(al.Graph(checkpointed()).draw().svg)


def test_a_circuit_on_request_has_a_wire_for_each_result():
    total, rows = al.scan(lambda c, x: (c + x, c * x), weight(), V)
    y = total + rows.sum()
    for thing in (al.trace(y), al.Graph(y)):
        assert {"6.5", "[0.5, 3, 10.5]"} <= set(words(thing.draw(values=True).svg))


@pytest.mark.parametrize("make", ODD.values(), ids=ODD.keys())
def test_odd_loops_show_everywhere(make):
    y = make(weight())
    trace, graph = al.trace(y), al.Graph(loss=y)
    optimized = graph.compile(optim.SGD(graph.parameters(), lr=0.1)).trace(optimized=True)
    for thing in (y, graph, trace, trace.schedule, optimized, optimized.schedule):
        assert page(thing).text
    assert "scan" in "".join(words(trace.draw(fold=True).svg))
    for walk in (Walk(trace, 380), Walk(optimized, 380)):
        for position in range(walk.last + 1):
            walk.position = position
            for iteration in range(walk.iterations):
                walk.iteration = iteration
                assert f"Iteration {iteration}" in walk.card() or "Inside" in walk.card()
            assert walk.picture()


@pytest.mark.parametrize(
    "make",
    [
        long_body,
        lambda: nested(5, weight()),
        lambda: repeated(lambda x: nested(1, x), 80, weight()),
    ],
    ids=["long", "deep", "many"],
)
def test_large_bodies_fold(make):
    assert al.trace(make()).draw().size[1] < 2500


def test_a_loop_keeps_its_frame_in_a_folded_schedule_and_unfolds_on_request():
    trace = al.trace(repeated(al.cos, 100, long_body(40)))
    folded = words(trace.draw().svg)
    assert sum(piece.startswith("3 iterations") for piece in folded) == 2 and "1.41" not in folded
    assert "1.41" in words(trace.draw(fold=False).svg)


def test_a_programs_recomputation_is_marked_where_it_begins():
    layer = nn.Module()
    layer.inner = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    layer.forward = al.checkpoint(layer.inner)
    schedule = classifier(layer, nn.Linear(8, 3))[2].schedule()
    recall = next(step for step in schedule if step.op == "recall")
    assert words(schedule.draw().svg, f"step{recall.number}")[-1] == "↺"


def test_bars_that_start_at_one_step_do_not_hide_each_other():
    first = classifier()[2].schedule().memory_plan.lifetimes[0]
    lives = [first._replace(first=a, last=b) for a, b in [(1, 3), (3, 3), (3, 3), (3, 6), (7, 7)]]
    spans = bar_spans(lives)
    assert all(end - start >= 0.25 for start, end in spans) and spans[3][1] == 6
    assert all(one[1] <= other[0] for one, other in itertools.pairwise(spans))
