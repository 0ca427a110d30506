import re

import graphviz
import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.display import dot
from autograd_lab.display.folding import fold_by_module
from autograd_lab.display.schedule_figure import ScheduleFigure
from tests.display.things import X, Y, branching, classifier, page, textbook, words


def blocks(count):
    return [nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)) for _ in range(count)]


@pytest.mark.parametrize("optimize", [True, False])
def test_a_schedule_draws_each_step_with_its_number_origin_and_saved_mark(optimize):
    program = classifier(optimize=optimize)[2]
    svg = program.draw().svg
    for step in program.schedule():
        box = words(svg, f"step{step.number}")
        assert box[:2] == [str(step.number), step.output.name] and step.op in box[2]
        assert ("●" in box) == step.output.saved
        assert (f"∂{step.origin}" in box) == (step.origin is not None)


def test_every_value_that_one_step_hands_to_another_is_an_arrow():
    schedule = classifier()[2].schedule()
    made_at, svg = {step.output: step.number for step in schedule}, schedule.draw().svg
    pairs = {(made_at[x], step.number) for step in schedule for x in step.inputs if x in made_at}
    svg = svg.replace("&#45;", "-")
    assert all(f'id="step{tail}--step{head}"' in svg for tail, head in pairs)
    assert len(re.findall(r"step\d+--step", svg)) == len(pairs)


@pytest.mark.parametrize("fold", [None, True, False])
def test_every_step_has_a_box_and_no_two_boxes_overlap(fold):
    schedule = classifier(*blocks(6), optimize=False)[2].schedule()
    places = ScheduleFigure(schedule, fold).places
    boxes = {places[node] for node in schedule.nodes}
    assert (len(boxes) == len(schedule)) == (fold is False)
    for left in {box.left for box in boxes}:
        heights = sorted(box.y for box in boxes if box.left == left)
        assert np.diff(heights).min() > next(iter(boxes)).height


def test_a_circuit_has_the_value_above_each_wire_and_the_gradient_below():
    f = textbook()
    assert words(al.trace(f).draw().svg, "w_a") == ["2", "5.5"]
    graph = al.Graph(f)
    assert words(graph.draw().svg, f"w{graph.find_tensor('b')}") == ["5", "1.72"]
    assert graph.loss is None
    assert "5.5" not in words(graph.draw(values=False).svg)


@pytest.mark.parametrize(("value", "untaken"), [(1.5, "exp"), (-1.5, "square")])
@pytest.mark.parametrize("size", [(), (5,)], ids=["circuit", "schedule"])
def test_the_untaken_branch_is_greyed_out(value, untaken, size):
    source = al.trace(branching(np.full(size, value))).to_dot().source.replace("x²", "square")
    for op in ("exp", "square"):
        line = next(line for line in source.splitlines() if f"{op}(" in line or f">{op}<" in line)
        assert (dot.FADED in line) == (op == untaken)


def test_roles_differ_in_shape():
    looks = [dot.look(role) for role in dot.ROLES]
    assert len({(look["shape"], look["peripheries"]) for look in looks}) == len(looks)
    source = classifier()[1].to_dot().source
    assert all(
        f"shape={dot.ROLES[r][0]}" in source for r in ("input", "target", "parameter", "loss")
    )


def test_loose_ends_are_marked_whether_or_not_the_graph_is_folded():
    graph = al.Graph(name="draft")
    assert "no nodes yet" in words(graph.draw().svg)
    graph.add_connection(graph.add_node("parameter", value=1.0), 0, graph.add_node("add"), 0)
    assert "input 1 is loose" in words(page(graph).svgs[0])
    assert "1 loose end" in words(graph.draw(fold=True).svg)


def test_a_view_draws_its_own_nodes_and_its_boundary():
    graph = classifier()[1]
    drawn = words(graph.view(graph.nodes_of_type("relu")).draw().svg)
    assert {"relu", "in: linear", "out: relu"} <= set(drawn) and "softmax" not in drawn


def test_a_large_graph_folds_by_module():
    drawn = words(classifier(*blocks(12))[1].draw().svg)
    assert [piece for piece in drawn if piece.startswith("layer")] == [
        f"layer {i}" for i in range(12)
    ]
    assert drawn.count("2 linear, tanh") == 12


@pytest.mark.parametrize(
    "paths", [[], [""] * 99, [str(i) for i in range(99)], ["a.b", "", "a.c"] * 33]
)
def test_folding_keeps_every_node_in_order_within_the_limit(paths):
    groups = fold_by_module(paths, limit=10)
    assert len(groups) <= 10
    assert [i for group in groups for i in group.members] == list(range(len(paths)))


@pytest.mark.parametrize(("sparsity", "kernel"), [(0.99, "CSR kernel"), (0.5, "densify, then")])
def test_a_sparse_layer_shows_its_kernel(sparsity, kernel):
    _, graph, program = classifier(nn.Linear(8, 128), nn.prune(nn.Linear(128, 128), sparsity))
    for drawing in (graph.draw(), program.draw(), program.draw(fold=True)):
        assert any(kernel in piece for piece in words(drawing.svg))
    assert kernel in page(program.schedule()).text


@pytest.mark.parametrize(
    ("name", "magic"), [("a.svg", b"<?xml"), ("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")]
)
def test_drawings_save_with_no_dot_program(name, magic, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    program = classifier()[2]
    program.draw(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(magic)
    assert isinstance(program.trace(X, Y).to_dot(), graphviz.Digraph)


def test_an_unknown_format_is_refused_and_the_file_is_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match=r"\.svg, \.png or \.pdf"):
        classifier()[1].draw(path)
    assert path.read_text() == "mine"


def test_values_cannot_be_drawn_where_there_are_none():
    with pytest.raises(al.GraphError, match="no feeds"):
        classifier()[1].draw(values=True)
