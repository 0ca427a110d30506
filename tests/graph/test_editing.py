import contextlib
import copy
import dataclasses
import threading

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import batch, classifier, close


def state(graph):
    tables = (graph.nodes, graph.edges, graph.tensors, graph.outputs)
    return [list(table.items()) for table in tables], graph.loss


def shape(graph, node):
    return graph.tensors[graph.nodes[node].outputs[0]].shape


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 3))


@pytest.fixture
def graph(model):
    return classifier(model, 4).graph


def test_there_is_one_node_per_public_call(graph, model):
    calls = [(node.op, node.module) for node in graph.nodes.values() if node.operation]
    assert calls == [
        ("linear", "0"),
        ("relu", "1"),
        ("linear", "2"),
        ("softmax", ""),
        ("cross_entropy", ""),
    ]
    assert graph.find("0.weight") == graph.find(model[0].weight)
    roles = graph.roles()
    assert roles[graph.find_tensor("x")] == {"input"}
    assert roles[graph.find_tensor("2.bias")] == {"parameter", "needs a gradient"}
    assert roles[graph.loss] == {"loss", "needs a gradient"}


def test_a_switch_is_one_node_with_two_outputs():
    if_false, if_true = al.switch(al.input("x", (2,)), al.input("p", (), bool))
    graph = al.Graph(al.merge(-if_false, if_true))
    (node,) = graph.nodes_of_type("switch")
    assert graph.nodes[node].outputs == (graph.find_tensor(if_false), graph.find_tensor(if_true))


def test_records_are_read_only_and_names_must_be_clear(graph):
    with pytest.raises(TypeError):
        graph.nodes[0] = None
    with pytest.raises(dataclasses.FrozenInstanceError):
        graph.nodes[0].op = "relu"
    graph.add_node("relu", "twin"), graph.add_node("tanh", "twin")
    for name, cause in [("twin", "ambiguous"), ("nobody", "nothing")]:
        with pytest.raises(al.GraphError, match=cause):
            graph.find(name)
    with pytest.raises(al.GraphError, match="two placeholders"):
        al.Graph(al.input("x", ()) + al.input("x", ()))


def test_shapes_arrive_when_all_inputs_do_and_follow_changes():
    graph = al.Graph(name="by hand")
    product, relu = graph.add_node("matmul"), graph.add_node(al.relu)
    graph.add_connection(product, 0, relu, 0)
    graph.add_connection(graph.add_node("input", "x", shape=(None, 2)), 0, product, 0)
    graph.set_output(relu)
    assert shape(graph, relu) is None
    with pytest.raises(al.GraphError, match=r"input 1 of node 0 \(matmul\)"):
        graph.compile()
    w = graph.add_node("parameter", value=np.ones((2, 3)))
    graph.add_connection(w, 0, product, 1)
    assert shape(graph, relu) == (None, 3)
    wider = graph.replace_node(w, "parameter", value=np.ones((2, 5)))
    assert shape(graph, relu) == (None, 5)
    assert graph.compile().predict([[1, 2]]).tolist() == [[3] * 5]
    assert graph.remove_node(wider) and not graph.remove_node(wider)
    assert shape(graph, relu) is None and graph.add_node("relu") > wider


def test_a_refused_edit_leaves_the_graph_as_it_was(graph):
    first, _ = graph.nodes_of_type("linear")
    (relu,), (loss,) = graph.nodes_of_type("relu"), graph.nodes_of_type("cross_entropy")
    loose = graph.add_node("add")
    graph.add_connection(relu, 0, loose, 0)
    after = graph.add_node("exp")
    graph.add_connection(loose, 0, after, 0)
    before = state(graph)
    for edit, cause in [
        (lambda: graph.add_connection(after, 0, loose, 1), "cycle"),
        (lambda: graph.add_connection(loose, 0, loose, 1), "cycle"),
        (lambda: graph.add_connection(graph.find("x"), 0, loose, 1), "sizes 5 and 4"),
        (lambda: graph.add_connection(first, 0, relu, 0), "already has a producer"),
        (lambda: graph.add_connection(first, 1, loose, 1), "1 output"),
        (lambda: graph.add_connection(first, 0, loose, 2), "no input 2"),
        (lambda: graph.add_connection(999, 0, loose, 1), "no node 999"),
        (lambda: graph.replace_node(relu, "sum", axis=1), "features"),
        (lambda: graph.replace_node(first, "tanh"), "takes 1 input"),
        (lambda: graph.replace_node(loss, "cross_entropy", reduction="none"), "scalar"),
        (lambda: graph.replace_node(graph.find("x"), "input", shape=(None, 9)), "features"),
        (lambda: graph.insert_after(relu, "transpose"), "features"),
        (lambda: graph.insert_after(relu, "dropout", p=2), "probability"),
        (lambda: graph.add_node("rleu"), "not an op"),
        (lambda: graph.add_node("relu", slope=1), "slope"),
        (lambda: graph.add_node("input", "x", shape=()), "two placeholders"),
        (lambda: graph.set_loss(relu), "scalar"),
    ]:
        with pytest.raises(ValueError, match=cause):
            edit()
        assert state(graph) == before


def test_surgery_on_a_model_leaves_earlier_things_alone_and_trains(graph, model):
    X, y = batch()
    old = graph.compile()
    expected = old.predict(X)
    tanh = graph.replace_node(graph.nodes_of_type("relu")[0], "tanh")
    dropout = graph.insert_after(tanh, "dropout", p=0.2)
    close(graph.compile().predict(X), al.softmax(model[2](al.tanh(model[0](X)))).value, 1e-6)
    close(old.predict(X), expected)
    assert isinstance(model[1], nn.ReLU)

    head, body = nn.Linear(5, 2), model[0].weight.value
    logits = head(graph.tensor(dropout))
    loss = al.softmax_cross_entropy(logits, graph.tensor(graph.find("y")))
    program = al.Graph(logits, loss=loss).compile(optim.Adam(head.parameters(), lr=0.1))
    start = program.loss(X, y % 2)
    for _ in range(30):
        program.step(X, y % 2)
    assert program.loss(X, y % 2) < start - 0.05 and np.array_equal(model[0].weight.value, body)


def test_a_graph_may_have_several_outputs(graph):
    graph.set_output(graph.nodes_of_type("relu")[0], "hidden")
    graph.set_output(graph.nodes_of_type("softmax")[0], "classes")
    results = graph.compile().predict(batch()[0])
    assert {name: array.shape for name, array in results.items()} == {
        "hidden": (8, 5),
        "classes": (8, 3),
    }


def test_a_view_knows_its_boundary_and_its_weights(graph, model):
    first, last = graph.nodes_of_type("linear")
    (relu,) = graph.nodes_of_type("relu")
    view = graph.view([relu, last])
    assert list(view.inputs) == [graph.nodes[first].outputs[0]]
    assert list(view.outputs) == [graph.nodes[last].outputs[0]]
    assert set(view.tensors) == {t for node in view.nodes.values() for t in node.outputs}
    model[2].bias.requires_grad = False
    assert set(view.producers()) == set(model[2].parameters())
    assert set(view.parameters()) == {model[2].weight}


def test_threads_may_build_one_graph():
    graph = al.Graph()
    x = graph.add_node("input", "x", shape=(2,))

    def build():
        last = x
        for _ in range(200):
            graph.add_connection(last, 0, last := graph.add_node("tanh"), 0)

    threads = [threading.Thread(target=build) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(graph.nodes), len(graph.edges)) == (801, 800)
    assert all(record.shape == (2,) for record in graph.tensors.values())


def test_a_deep_copy_has_its_own_parameters(graph):
    X, _ = batch()
    other, expected = copy.deepcopy(graph), graph.compile().predict(X)
    for parameter in graph.parameters():
        nn.init.zeros(parameter)
    close(other.compile().predict(X), expected)


OPS = st.sampled_from(["tanh", "negative", "transpose", "sum", "add", "multiply", "matmul"])
SHAPES = st.sampled_from([(2, 2), (2, 3), (3, 2), (1, 2), ()])
PICK = st.integers(0, 1000)


class RandomEdits(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        w = al.parameter([[0.1, 0.2], [0.3, -0.4]])
        self.graph = al.Graph(al.tanh(w @ w) + w)
        self.retired = set()

    def node(self, pick):
        return list(self.graph.nodes)[pick % len(self.graph.nodes)]

    @contextlib.contextmanager
    def edit(self):
        before, ids = state(self.graph), set(self.graph.nodes)
        try:
            yield self.graph
        except (al.GraphError, al.ShapeError):
            assert state(self.graph) == before
        self.retired |= ids - set(self.graph.nodes)

    @rule(size=SHAPES, pick=PICK)
    def add_parameter(self, size, pick):
        self.graph.add_node("parameter", value=np.random.default_rng(pick).normal(size=size))

    @rule(op=OPS)
    def add_op(self, op):
        self.graph.add_node(op)

    @rule(source=PICK, sink=PICK)
    def connect(self, source, sink):
        loose = [(n.id, i) for n in self.graph.nodes.values() for i in n.loose_ends]
        slot = loose[sink % len(loose)] if loose else (self.node(sink), 0)
        with self.edit() as graph:
            graph.add_connection(self.node(source), 0, *slot)

    @rule(pick=PICK, op=OPS, how=st.sampled_from(["replace_node", "insert_after"]))
    def operate(self, pick, op, how):
        with self.edit() as graph:
            getattr(graph, how)(self.node(pick), op)

    @precondition(lambda self: len(self.graph.nodes) > 2)
    @rule(pick=PICK)
    def remove_node(self, pick):
        with self.edit() as graph:
            assert graph.remove_node(self.node(pick))

    @precondition(lambda self: self.graph.edges)
    @rule(pick=PICK)
    def disconnect(self, pick):
        with self.edit() as graph:
            assert graph.remove_connection(list(graph.edges)[pick % len(graph.edges)])

    @invariant()
    def the_tables_agree(self):
        nodes, edges = self.graph.nodes, self.graph.edges.values()
        wired = [(e.sink, e.sink_index, nodes[e.source].outputs[e.source_index]) for e in edges]
        used = [
            (n.id, i, t) for n in nodes.values() for i, t in enumerate(n.inputs) if t is not None
        ]
        assert sorted(wired) == sorted(used)
        assert set(self.graph.tensors) == {t for node in nodes.values() for t in node.outputs}
        assert not self.retired & set(nodes)

    @invariant()
    def it_equals_one_built_afresh(self):
        graph, built = self.graph, {None: None}

        def build(tensor):
            if tensor not in built:
                node = graph.nodes[graph.tensors[tensor].node]
                inputs = [build(operand) for operand in node.inputs]
                is_loose = any(operand is None for operand in inputs)
                built[tensor] = (
                    node.leaf if not inputs else None if is_loose else getattr(al, node.op)(*inputs)
                )
            return built[tensor]

        edited = graph.copy()
        for record in graph.tensors.values():
            assert record.shape == getattr(build(record.id), "shape", None)
            if record.shape is not None:
                edited.set_output(record.node, str(record.id))
        if any(name is not None for name in edited.outputs):
            for name, array in edited.compile().predict().items():
                close(array, built[int(name)].value)


TestRandomEdits = RandomEdits.TestCase
TestRandomEdits.settings = settings(max_examples=40, stateful_step_count=25)
