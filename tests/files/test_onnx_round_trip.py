"""Whatever we export, we import: with the same values, and with weights that still train."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn
from tests.files import onnx_cases as cases
from tests.support import SAMPLES, close


def round_trip(graph):
    return al.from_onnx(al.to_onnx(graph))


def predict(graph, fed):
    program = graph.compile()
    return program.predict(**{name: fed[name] for name in program.feeds})


@pytest.mark.parametrize("name", cases.REPEATABLE)
def test_every_op(name):
    output, _, fed = cases.fed_call(*cases.REPEATABLE[name], np.float32)
    graph = al.Graph(output)
    actual, expected = predict(round_trip(graph), fed), predict(graph, fed)
    assert actual.dtype == expected.dtype
    close(actual.astype(float), expected.astype(float), 1e-5)


@pytest.mark.parametrize("name", sorted(cases.NOT_IN_ONNX))
def test_the_other_ops_are_refused_by_name(name):
    case = next((kind, sample) for kind, sample in SAMPLES.values() if kind.name == name)
    with pytest.raises(al.GraphError, match=f"ONNX has no op for {name}"):
        al.to_onnx(al.Graph(cases.fed_call(*case, np.float32)[0]))


def test_random_numbers_are_drawn_afresh_with_their_distribution():
    x = al.input("x", (1,))
    drawn = {
        "n": al.random.normal(x * np.ones(9000), 2),
        "u": al.random.uniform(x * np.ones(9000), 5),
    }
    program = round_trip(al.Graph(drawn)).compile()
    first, second = program.predict([1.0]), program.predict([1.0])
    close(
        [first["n"].mean(), first["n"].std(), first["u"].mean(), first["u"].max()],
        [1, 2, 3, 5],
        0.06,
    )
    assert not np.array_equal(first["n"], second["n"])


def test_the_cases_cover_every_layer():
    assert {name for name in nn.__all__ if name[0].isupper()} - cases.MODELS.keys() == {"Module"}


def output_of(graph):
    node = graph.nodes[graph.tensors[graph.outputs[None]].node]
    return graph.tensor(node.id, node.outputs.index(graph.outputs[None]))


def with_gradients(output):
    weights = al.Graph(output).parameters()
    slopes = al.gradients(al.sin(output).sum(), weights) if weights else []
    return al.Graph({"output": output} | {f"slope {i}": slope for i, slope in enumerate(slopes)})


def comes_back_and_trains(output):
    original = with_gradients(output)
    imported = with_gradients(output_of(round_trip(al.Graph(output))))
    for fed in cases.feeds_for(output):
        actual, expected = predict(imported, fed), predict(original, fed)
        assert actual.keys() == expected.keys()
        for key in expected:
            close(actual[key], expected[key], 1e-5 if key == "output" else 1e-4)


@pytest.mark.parametrize("name", [name for name in cases.MODELS if name != "SparseLinear"])
def test_every_layer(name):
    comes_back_and_trains(cases.output_of(cases.MODELS[name]))


def test_a_sparse_layer_comes_back_as_a_dense_constant():
    output = cases.output_of(cases.MODELS["SparseLinear"])
    imported = round_trip(al.Graph(output))
    assert [p.shape for p in imported.parameters()] == [(3,)]
    for fed in cases.feeds_for(output):
        close(predict(imported, fed), predict(al.Graph(output), fed), 1e-5)


@pytest.mark.parametrize("name", cases.LOOPS)
def test_loops(name):
    comes_back_and_trains(cases.LOOPS[name](al.input("x", ("time", None, 3), np.float64)))
