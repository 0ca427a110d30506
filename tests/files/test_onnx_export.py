"""What is written, and what is refused. tests/peers compares the numbers with onnxruntime."""

import numpy as np
import onnx
import pytest

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.core.guards import Merge
from autograd_lab.core.op import Composite
from autograd_lab.core.randomness import generator
from autograd_lab.core.registry import OPS
from autograd_lab.files import onnx_writer
from autograd_lab.files.onnx_export_ops import RULES
from autograd_lab.files.onnx_reader import all_graphs
from tests.files.training_run import make_model
from tests.support import classifier, same_state


def kinds(graph):
    return [node.op_type for node in graph.node if node.op_type not in ("Constant", "Identity")]


def test_every_primitive_op_has_a_rule():
    primitives = {name for name, kind in OPS.items() if not issubclass(kind, Composite)}
    branching = {name for name, kind in OPS.items() if issubclass(kind, Merge)}
    refused = {"assign", "bernoulli", "categorical", "integers", "permutation", "true_positions"}
    refused |= {"solve", "slogdet", "sign_of_det", "cholesky"}
    assert primitives - branching - RULES.keys() == {"track", "after", *refused}


def test_layers_become_onnx_layers_with_their_names_and_an_open_batch(tmp_path):
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(8, 3))
    logits = model(al.input("images", (None, 1, 6, 6)))
    loss = al.softmax_cross_entropy(logits, al.target("y", (None,), int))
    al.to_onnx(al.Graph({"logits": logits}, loss=loss), tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert kinds(graph) == ["Conv", "BatchNormalization", "MaxPool", "Reshape", "Gemm"]
    assert [p.name for p in graph.initializer] == [name for name, _ in model.named_parameters()]
    ends = [*graph.input, *graph.output]
    assert [end.name for end in ends] == ["images", "logits"]
    assert {end.type.tensor_type.shape.dim[0].dim_param for end in ends} == {"batch"}


def test_exporting_changes_nothing():
    model = make_model()
    before, stream = model.state_dict(), generator.bit_generator.state
    al.to_onnx(classifier(model, 4).graph)
    assert same_state(model.state_dict(), before) and generator.bit_generator.state == stream


def test_a_cond_in_a_cond_is_an_if_in_an_if():
    x = al.input("x", ())
    y = al.cond(x > 0, lambda: al.cond(x > 1, al.exp, al.log, x), lambda: al.sin(x))
    graphs = [kinds(graph) for graph in all_graphs(al.to_onnx(al.Graph(y)).graph)]
    assert graphs == [["Greater", "If"], ["Sin"], ["Greater", "If"], ["Log"], ["Exp"]]


def test_a_loop_is_a_scan_without_what_it_saves_for_the_backward_pass():
    layer = nn.LSTM(3, 4)
    x = al.input("x", ("time", None, 3))
    for result, outputs in (layer(x)[0], 3), (layer(x)[1][1], 2):  # h and c, and perhaps every h
        graph = al.to_onnx(al.Graph(result)).graph
        assert [len(node.output) for node in graph.node if node.op_type == "Scan"] == [outputs]
        assert [p.name for p in graph.initializer] == [n for n, _ in layer.named_parameters()]


SAME_OPS = {
    "Conv": lambda x: nn.Conv1d(4, 3, 2)(x[0]),
    "ConvTranspose": nn.ConvTranspose2d(2, 3, 3, 2, 1, 1),
    "Resize": nn.Upsample(scale_factor=2),
    "GlobalAveragePool": nn.AdaptiveAvgPool2d(1),
    "Elu": al.elu,
    "Einsum": lambda x: al.einsum("bcij,bcjk->bik", x, x),
    "Trilu": al.tril,
    "Tile": lambda x: al.tile(x, (1, 2, 1, 3)),
    "TopK": lambda x: al.topk(x, 2).values,
    "CumSum": lambda x: al.cumsum(x, 1),
    "GatherElements": lambda x: al.take_along_axis(x, al.argsort(x)),
    "ScatterElements": lambda x: al.scatter_add(x, 3, al.argsort(x), x),
}


@pytest.mark.parametrize("kind", SAME_OPS)
def test_an_op_that_onnx_has_is_written_as_that_op(kind):
    written = kinds(al.to_onnx(al.Graph(SAME_OPS[kind](al.input("x", (None, 2, 4, 4))))).graph)
    assert kind in written and len(written) <= 3


def test_a_long_chain_of_branches_goes_out_and_comes_back():
    h = al.input("x", (None,))
    for _ in range(400):
        h = al.cond(h.sum() > 0, lambda h: h + 1, al.negative, h)
    assert al.from_onnx(al.to_onnx(al.Graph(h))).compile(optimize=False).predict([-1]) == [400]


def test_custom_ops_are_refused_by_name_and_nothing_is_written(tmp_path):
    class Cube(al.Op):
        def kernel(self, x, out):
            out[...] = x**3

    impostor = al.custom_op(np.sinh, lambda grad, y, x: grad * np.cosh(x), name="relu")
    with pytest.raises(al.GraphError, match="custom op: cube, relu"):
        al.to_onnx(al.Graph(Cube()(impostor(al.input("x", (None,))))), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def two_results_of_one_draw(x):
    a, b = al.cond(x.sum() > 0, lambda: (d := al.dropout(x, training=True), -d), lambda: (x, x))
    return a + b


def two_results_of_a_loop_that_draws(x):
    def walk():
        return al.scan(lambda c, row: (al.random.normal(c), c), x[0], x)

    last, steps = al.cond(x.sum() > 0, walk, lambda: (x[0], x))
    return last + steps


REFUSED = {
    "one side of a switch": lambda x: al.switch(x, x.sum() > 0)[0],
    "live inputs": lambda x: al.merge(al.switch(x, x[0] > 0)[0], al.switch(x, x[1] > 0)[1]),
    "input's name": lambda x: {"x": -x},
    "'other' is set by no input": lambda x: x * al.input("y", ("other",)).shape[0],
    "its own numbers": two_results_of_one_draw,
    "each If would draw": two_results_of_a_loop_that_draws,
    "no op for cholesky, inv": lambda x: al.linalg.inv(al.linalg.cholesky(x[:, None] * x[None])),
    "no op for solve": lambda x: al.scan(lambda c, _: (al.linalg.solve(c, c), None), al.eye(2), x)[
        0
    ],
    r"size cos\(batch\) cannot": lambda x: x * np.cos(x.shape[0]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_onnx_cannot_say_is_refused(message):
    graph = al.Graph(REFUSED[message](al.input("x", (None,))))
    with pytest.raises(al.GraphError, match=message):
        al.to_onnx(graph)


def test_weights_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(onnx_writer, "MAX_BYTES", 50)
    with pytest.raises(al.GraphError, match="holds 2 GiB"):
        al.to_onnx(classifier(nn.Linear(4, 4), 4).graph)


def test_a_module_is_refused_with_the_way_to_a_graph():
    with pytest.raises(TypeError, match=r"al\.Graph\(model"):
        al.to_onnx(nn.Linear(2, 2))
