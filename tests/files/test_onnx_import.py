import numpy as np
import onnx
import onnx.parser
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests import random_graphs
from tests.files.training_run import make_model
from tests.support import batch, classifier, close


def parse(text, opset=20):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> model {text}')


def test_an_imported_graph_is_edited_traced_trained_and_saved(tmp_path):
    model = make_model()
    original = classifier(model, 4)
    graph = al.from_onnx(al.to_onnx(original.graph))
    X, y = batch()
    close(graph.compile().predict(X), original.predict(X), 1e-6)
    names = ["0.weight", "0.bias", "1.weight", "1.bias", "4.bias"]
    assert [p.name for p in graph.parameters()] == names

    graph.replace_node(graph.nodes_of_type("relu")[0], "tanh")
    logits = nn.Linear(6, 3)(graph.tensor(graph.nodes_of_type("tanh")[0]))
    tuned = al.Graph(logits, loss=al.softmax_cross_entropy(logits, al.target("y", (None,), int)))
    program = tuned.compile(optim.Adam(tuned.parameters(), 0.05))
    assert program.trace(X, y).gradients["0.weight"].any()
    losses = [program.step(X, y) for _ in range(20)]
    assert losses[-1] < losses[0] / 2
    assert tuned.nodes[tuned.find("1.running_mean")].leaf.value.any()
    al.save(tmp_path / "tuned", tuned, program.optimizer)
    al.load(tmp_path / "tuned", tuned, program.optimizer)


def test_random_models_come_back_equal_unless_they_have_a_custom_op():
    equal = 0
    for seed in range(40):
        X, y = random_graphs.data(seed, 3, np.float32)
        model = random_graphs.RandomModel(seed, np.float32)
        graph = al.Graph(model(al.input("x", (None, 4)), al.target("y", (None,), int))[0])
        try:
            exported = al.to_onnx(graph)
        except al.GraphError as error:
            assert "custom op" in str(error)
            continue
        program = al.from_onnx(exported).compile()
        feeds = [X, y][: len(program.feeds)]
        close(program.predict(*feeds), graph.compile().predict(*feeds), 1e-4)
        equal += 1
    assert equal >= 30


def test_arithmetic_on_shapes_folds_onto_unknown_sizes():
    model = parse("""(float[N, T, 6] x) => (float[?, 3] y)
        <int64 first = {0}, int64[1] second = {1}, int64[1] axes = {0}, int64[1] two = {2},
         int64[1] three = {3}> {
        sizes = Shape(x)
        n = Gather(sizes, first)
        row = Unsqueeze(n, axes)
        t = Slice(sizes, second, two)
        nt = Mul(row, t)
        rows = Mul(nt, two)
        shape = Concat<axis=0>(rows, three)
        y = Reshape(x, shape) }""")
    graph = al.from_onnx(model)
    assert [node.op for node in graph.nodes.values()] == ["input", "reshape"]
    assert str(graph.tensors[graph.outputs[None]].shape) == "(2*T*batch, 3)"
    assert graph.compile().predict(np.zeros((2, 5, 6))).shape == (20, 3)


def test_sizes_that_pass_through_floats_round_as_float32_does():
    model = parse("""(float[N] x) => (float[?] y) <int64[1] zero = {0}> {
        share = Constant<value_float=0.7>()
        size = Shape(x)
        float_size = Cast<to=1>(size)
        scaled = Mul(float_size, share)
        end = Cast<to=7>(scaled)
        y = Slice(x, zero, end) }""")
    graph = al.from_onnx(model)
    for program in graph.compile(), al.from_onnx(al.to_onnx(graph)).compile():
        assert [len(program.predict(np.zeros(n))) for n in (5, 10)] == [3, 7]


def test_a_weight_that_is_stored_in_the_body_of_a_scan_trains():
    model = parse("""(float first, float[T] x) => (float y) {
        y = Scan<num_scan_inputs=1, body=step (float h, float row) => (float next) <float w = {2}> {
            scaled = Mul(h, w)
            next = Add(scaled, row) }>(first, x) }""")
    graph = al.from_onnx(model)
    (w,) = graph.parameters()
    loss = graph.tensor(graph.tensors[graph.outputs[None]].node)
    assert al.Graph(loss=loss).compile().backward(first=1.0, x=[3.0, 5.0]) == 15  # w² + 3w + 5
    assert (w.name, w.grad) == ("w", 7)


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        ("clip=1.0", "the attribute clip"),
        ("input_forget=1", "input_forget=1"),
        ('activations=["Sigmoid", "Tanh", "Softsign"]', "activations=.*Softsign"),
        ("activation_alpha=[0.5]", "the attribute activation_alpha"),
        ('direction="sideways"', "direction='sideways'"),
        ('direction="bidirectional"', "weights do not fit"),
        ("hidden_size=2", "weights do not fit"),
    ],
)
def test_a_recurrent_node_never_ignores_an_attribute(attribute, message):
    inputs = "float[T, N, 2] x, float[1, 4, 2] W, float[1, 4, 1] R"
    with pytest.raises(al.GraphError, match=f"LSTM .*{message}"):
        al.from_onnx(parse(f"({inputs}) => (float[?] y) {{ y = LSTM<{attribute}>(x, W, R) }}"))


def test_softmax_before_opset_13_covers_all_later_axes():
    model = parse("(float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }", opset=11)
    close(al.from_onnx(model).compile().predict(np.zeros((1, 2, 2))), np.full((1, 2, 2), 0.25))


def test_all_that_is_unsupported_is_listed_in_one_error():
    model = parse("""(float[1, 1, 4, 4] x, int64[8] p) => (float[?] y, float[?] z) {
        a = Hardmax(x)
        b = Pad<mode="reflect">(a, p)
        c = Relu<strength=2>(b)
        d, where = MaxPool<kernel_shape=[2, 2]>(c)
        y = com.example.Magic(d, where)
        z = Reshape(x, p) }""")
    with pytest.raises(al.GraphError) as raised:
        al.from_onnx(model)
    assert [line.strip() for line in str(raised.value).splitlines()[1:]] == [
        "the op Hardmax: at 'a'",
        "Pad with mode='reflect': at 'b'",
        "Relu with the attribute strength: at 'c'",
        "MaxPool with more than one output: at 'd'",
        "the op com.example.Magic: at 'y'",
        "Reshape with 'shape' computed at run time: at 'z'",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(ghost)", "nothing before it computes: at 'ghost'"),
        ("y = Add(x)", "Add as it is used here"),
        ("y = MatMul(x, x)", "3 columns"),
        ("y = Identity(x, x)", "Identity as it is used here"),
    ],
)
def test_an_invalid_model_is_refused(body, message):
    with pytest.raises(al.GraphError, match=message):
        al.from_onnx(parse(f"(float[2, 3] x) => (float[?] y) {{ {body} }}"))


def test_a_file_that_is_cut_anywhere_or_is_not_onnx_is_refused(tmp_path):
    data, path = (
        al.to_onnx(classifier(nn.Linear(4, 3), 4).graph).SerializeToString(),
        tmp_path / "f",
    )
    for content in [b"name,age\n", *(data[:length] for length in range(len(data)))]:
        path.write_bytes(content)
        with pytest.raises(al.GraphError, match="truncated, or not an ONNX model"):
            al.from_onnx(path)
    with pytest.raises(FileNotFoundError):
        al.from_onnx(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match=r"path or an onnx\.ModelProto"):
        al.from_onnx(data)


def test_external_data_is_read_and_its_absence_is_explained(tmp_path):
    program, path = classifier(nn.Linear(4, 3), 4), tmp_path / "model.onnx"
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(al.to_onnx(program.graph), path, **options)
    close(al.from_onnx(path).compile().predict(batch()[0]), program.predict(batch()[0]), 1e-6)
    with pytest.raises(al.GraphError, match="external data that is not loaded"):
        al.from_onnx(onnx.load(path, load_external_data=False))
    for damage in (lambda file: file.write_bytes(b"cut"), lambda file: file.unlink()):
        damage(tmp_path / "weights")
        with pytest.raises(al.GraphError, match="external data file, which is missing or damaged"):
            al.from_onnx(path)


def test_a_file_with_a_flipped_bit_opens_or_raises_a_value_error(tmp_path):
    layers = al.nn.Conv2d(1, 1, 2), al.nn.BatchNorm2d(1), al.nn.Flatten(), al.nn.Linear(1, 1)
    graph = al.Graph(al.nn.Sequential(*layers)(al.input("x", (None, 1, 2, 2))))
    whole, refused = al.to_onnx(graph).SerializeToString(), 0
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << (7 if position % 2 else position // 2 % 7)
        (tmp_path / "f").write_bytes(damaged)
        try:
            al.from_onnx(tmp_path / "f")
        except ValueError:
            refused += 1
    assert refused > len(whole) / 2
