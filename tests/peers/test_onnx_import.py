"""Models that PyTorch exports, by either of its exporters, predict and train as they do there."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import autograd_lab as al
from autograd_lab.files.onnx_import_resize import NEAREST, PLACES
from tests.support import close

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore::DeprecationWarning")


class Decoder(nn.Module):
    """A block with causal attention written by hand, and with PyTorch's own."""

    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(11, 8), nn.Embedding(16, 8)
        self.norm, self.qkv = nn.LayerNorm(8), nn.Linear(8, 24)
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        self.register_buffer("mask", torch.tril(torch.ones(16, 16)))

    def forward(self, tokens):
        B, T = tokens.shape
        x = self.tokens(tokens) + self.places(torch.arange(T))
        q, k, v = (h.view(B, T, 2, 4).transpose(1, 2) for h in self.qkv(self.norm(x)).split(8, 2))
        scores = (q @ k.transpose(-1, -2) / 2).masked_fill(self.mask[:T, :T] == 0, -torch.inf)
        mixed = scores.softmax(-1) @ v
        mixed = mixed + nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.mlp(x + mixed.transpose(1, 2).reshape(B, T, 8))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)

    def forward(self, x):
        return self.layer(x)


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        first = nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(4), nn.MaxPool2d(2)
        second = nn.Conv2d(4, 2, 2, padding="same", groups=2), nn.LeakyReLU(), nn.AvgPool2d(2)
        self.features, self.head = nn.Sequential(*first, *second), nn.Linear(8, 3)

    def forward(self, x):
        h = self.features(x)
        return self.head(h.view(h.size(0), -1)).log_softmax(1)


class Calling(nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, x):
        return self.call(self.layer, x)


def recurrent(kind, **options):
    return lambda: Calling(kind(8, 4, batch_first=True, **options), lambda layer, x: layer(x)[0])


def padding_of(x):
    return (x[..., 0] > 0.5) & (torch.arange(x.shape[1]) > 0)


def attention():
    def call(layer, x):
        future = torch.ones(5, 5, dtype=torch.bool).triu(1)
        return layer(x, x, x, padding_of(x), attn_mask=future)[0]

    return Calling(nn.MultiheadAttention(8, 2, batch_first=True), call)


def masked_encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True, norm_first=True)
    return Calling(layer, lambda layer, x: layer(x, src_key_padding_mask=padding_of(x)))


def generator():
    return nn.Sequential(
        *(nn.ConvTranspose2d(1, 4, 3, 2, 1, 1), nn.GroupNorm(2, 4), nn.SiLU()),
        *(nn.Upsample(scale_factor=1.5), nn.Upsample((7, 9), mode="bilinear"), nn.ELU()),
        nn.Upsample(scale_factor=1.5, mode="bilinear", align_corners=True),
        *(nn.Flatten(2), nn.Conv1d(4, 2, 3, 2, 1), nn.MaxPool1d(2)),
    )


def sequences(n):
    return torch.randn(n, 5, 8)


def mlp():
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Dropout(), nn.Linear(5, 3))


MODELS = {
    "mlp": (mlp, lambda n: torch.randn(n, 4)),
    "conv": (ConvNet, lambda n: torch.randn(n, 1, 8, 8)),
    "encoder": (Encoder, lambda n: torch.randn(n, 5, 8)),
    "decoder": (Decoder, lambda n: torch.randint(11, (n, 5))),
}
LAYERS = {
    "lstm": (recurrent(nn.LSTM, num_layers=2, bidirectional=True), sequences),
    "gru": (recurrent(nn.GRU, bias=False), sequences),
    "rnn": (recurrent(nn.RNN, nonlinearity="relu"), sequences),
    "attention": (attention, sequences),
    "masked encoder": (masked_encoder, sequences),
    "generator": (generator, lambda n: torch.randn(n, 1, 3, 4)),
}


def export(model, example, path, dynamo, **options):
    if dynamo:
        options["dynamic_shapes"] = ({0: "N"},)
    else:
        options["dynamic_axes"] = {"x": {0: "N"}}
    torch.onnx.export(
        model.eval(), (example,), path, input_names=["x"], dynamo=dynamo, verbose=False, **options
    )
    return al.from_onnx(path)


def build(name, distinct=True):
    torch.manual_seed(0)
    make, data = (MODELS | LAYERS)[name]
    model = make()
    model(data(4))
    for parameter in model.parameters() if distinct else ():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model, data


def predicts_alike(graph, model, data):
    program = graph.compile()
    for rows in (1, 3, 7):
        X = data(rows)
        close(program.predict(X.numpy()), model(X).detach(), 2e-5)


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_it_predicts_at_any_batch_size_exports_again_and_fine_tunes(name, dynamo, tmp_path):
    model, data = build(name)
    graph = export(model, data(3), tmp_path / "model.onnx", dynamo)
    predicts_alike(graph, model, data)
    predicts_alike(al.from_onnx(al.to_onnx(graph)), model, data)
    assert all(p.name and p.size > 1 for p in graph.parameters())  # no scale and no mask trains

    output = graph.tensor(graph.tensors[graph.outputs[None]].node)
    loss = al.mse_loss(output, al.target("y", (None, *output.shape[1:])))
    program = al.Graph(output, loss=loss).compile(al.optim.Adam(graph.parameters(), 0.01))
    X = data(6)
    y = np.zeros(model(X).shape, np.float32)
    if name in ("encoder", "decoder"):
        program.backward(X.numpy(), y)
        model(X).square().mean().backward()
        theirs = dict(model.named_parameters())
        shared = [p for p in graph.parameters() if p.name in theirs]
        assert len(shared) >= 5
        for parameter in shared:
            close(parameter.grad, theirs[parameter.name].grad, 1e-4)
    losses = [program.step(X.numpy(), y) for _ in range(20)]
    assert losses[-1] < 0.95 * losses[0]


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_predict_and_take_a_step_as_in_pytorch(name, dynamo, tmp_path):
    model, data = build(name)
    graph = export(model, data(3), tmp_path / "model.onnx", dynamo)
    predicts_alike(graph, model, data)
    predicts_alike(al.from_onnx(al.to_onnx(graph)), model, data)

    # The exporters rename and rearrange weights, so compare what a step does to the output.
    X, output = data(4), graph.tensor(graph.tensors[graph.outputs[None]].node)
    loss = al.square(output - 1).mean()
    al.Graph(loss=loss).compile(al.optim.SGD(graph.parameters(), 0.1)).step(X.numpy())
    (model(X) - 1).square().mean().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    predicts_alike(graph, model, data)


@pytest.mark.filterwarnings("ignore:Exporting a model to ONNX with a batch_size")
def test_packed_sequences_of_any_length(tmp_path):
    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 4, bidirectional=True)

        def forward(self, x, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
            outputs, (_, c) = self.lstm(packed)
            return nn.utils.rnn.pad_packed_sequence(outputs)[0], c

    model, path = Packed().eval(), tmp_path / "model.onnx"
    example = torch.randn(4, 2, 3), torch.tensor([2, 4])
    axes = {"x": {0: "T", 1: "batch"}, "lengths": {0: "batch"}}
    torch.onnx.export(model, example, path, input_names=[*axes], dynamic_axes=axes, dynamo=False)
    x, lengths = torch.randn(6, 3, 3), torch.tensor([3, 6, 1])
    results = al.from_onnx(path).compile().predict(x.numpy(), lengths.numpy())
    for actual, expected in zip(results.values(), model(x, lengths), strict=True):
        close(actual, expected.detach(), 1e-5)


@pytest.mark.parametrize("opset", [14, 17])
@pytest.mark.parametrize("name", MODELS)
def test_older_opsets(name, opset, tmp_path):
    model, data = build(name)
    graph = export(model, data(3), tmp_path / "model.onnx", False, opset_version=opset)
    predicts_alike(graph, model, data)


@pytest.mark.parametrize("dynamo", [True, False])
def test_running_statistics_do_not_train_even_where_the_exporter_merged_them(dynamo, tmp_path):
    model = nn.Sequential(nn.Tanh(), nn.BatchNorm1d(4))  # its variance equals its weight
    graph = export(model, torch.randn(3, 4), tmp_path / "model.onnx", dynamo)
    assert [p.name for p in graph.parameters()] == ["1.weight", "1.bias"]
    assert len(graph.producers()) == 4
    predicts_alike(graph, model, MODELS["mlp"][1])


def agrees_with_onnxruntime(kind, shape, constants, outputs=1, **attributes):
    """One node, with an unknown first size. A constant that is None is left out."""
    describe, names = onnx.helper.make_tensor_value_info, [f"y{i}" for i in range(outputs)]
    inputs = ["" if array is None else name for name, array in constants.items()]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(kind, ["x", *inputs], names, **attributes)],
        kind,
        [describe("x", onnx.TensorProto.FLOAT, ["N", *shape[1:]])],
        [describe(name, onnx.TensorProto.FLOAT, None) for name in names],
        [onnx.numpy_helper.from_array(np.array(constants[name]), name) for name in inputs if name],
    )
    opsets = [onnx.helper.make_opsetid("", 22)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    X = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    results = al.from_onnx(model).compile().predict(X)
    for actual, wanted in zip(
        results.values() if outputs > 1 else [results], expected, strict=True
    ):
        close(actual, wanted, 1e-5)


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "gates", "options"),
    [
        ("RNN", 1, {}),
        ("GRU", 3, {"linear_before_reset": 0}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"activations": ["Sigmoid", "Relu", "Tanh", "Tanh", "Sigmoid", "Relu"]}),
    ],
)
def test_recurrent_nodes_with_and_without_their_optional_inputs(
    kind, gates, options, direction, given
):
    random, sides = np.random.default_rng(0), 1 + (direction == "bidirectional")

    def numbers(*shape):
        return random.standard_normal((sides, *shape), np.float32)

    constants = {"W": numbers(2 * gates, 4), "R": numbers(2 * gates, 2)}
    if given:
        constants |= {"B": numbers(4 * gates), "lengths": np.int32([2, 5, 1]), "h": numbers(3, 2)}
        constants |= {"c": numbers(3, 2), "peepholes": numbers(6)} if kind == "LSTM" else {}
    if "activations" in options:
        options = {"activations": options["activations"][: 3 * sides]}
    options = options | {"direction": direction, "hidden_size": 2}
    agrees_with_onnxruntime(kind, (5, 3, 4), constants, 2 + (kind == "LSTM"), **options)


@pytest.mark.parametrize("placing", PLACES)
@pytest.mark.parametrize("rounding", [*NEAREST, None])
def test_resizing(placing, rounding):
    options = {"nearest_mode": rounding} if rounding else {"mode": "linear"}
    options["coordinate_transformation_mode"] = placing
    targets = [{"scales": np.float32([1, 1, 2, 4])}]
    targets += [{"scales": None, "sizes": [2, 2, *size]} for size in [(1, 9), (8, 3)]]
    targets += [{"scales": np.float32([1, 1, 0.5, 1.25])}] * (placing != "align_corners")
    for target in targets:
        agrees_with_onnxruntime("Resize", (2, 2, 5, 6), {"roi": None, **target}, **options)


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolutions_with_random_attributes(seed):
    random, rank = np.random.default_rng(seed), 1 + seed % 2
    strides = random.integers(1, 4, rank)
    options = {"strides": strides.tolist(), "dilations": random.integers(1, 3, rank).tolist()}
    if seed % 3:
        options["pads"] = random.integers(0, 3, 2 * rank).tolist()
        options["output_padding"] = random.integers(0, strides).tolist()
    else:
        options["auto_pad"] = random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]).item()
    weights = {"w": random.standard_normal((2, 3, *(3, 4)[:rank]), np.float32)}
    weights["b"] = random.standard_normal(6, np.float32)
    agrees_with_onnxruntime("ConvTranspose", (2, 2, *(4, 5)[:rank]), weights, group=2, **options)


@pytest.mark.parametrize("kind", ["Conv", "MaxPool", "AveragePool"])
@pytest.mark.parametrize("seed", range(60))
def test_windows_with_random_attributes(kind, seed):
    random = np.random.default_rng(seed)
    size = random.integers(2, 5, 2).tolist()
    options = {"kernel_shape": size, "strides": random.integers(1, size).tolist()}
    if seed % 3 == 0:
        options["auto_pad"] = random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]).item()
    elif seed % 3 == 1 or kind == "Conv":
        options["pads"] = random.integers(0, size * 2).tolist()
    else:
        options |= {"pads": random.integers(0, 2, 2).tolist() * 2, "ceil_mode": 1}
    if kind == "AveragePool":
        options["count_include_pad"] = seed % 2
    elif seed % 3:
        options["dilations"] = random.integers(1, 3, 2).tolist()
    weights = {"w": random.standard_normal((3, 2, *size), np.float32)} if kind == "Conv" else {}
    agrees_with_onnxruntime(kind, (2, 2, *random.integers(7, 12, 2).tolist()), weights, **options)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_are_clamped_as_onnx_says(step):
    for start in (-9, -2, 0, 1, 9):
        for end in (-(2**63), -9, -1, 0, 2, 9):
            bounds = {"starts": [start], "ends": [end], "axes": [1], "steps": [step]}
            agrees_with_onnxruntime("Slice", (2, 4), bounds)
