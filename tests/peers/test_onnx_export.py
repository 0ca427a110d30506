"""onnxruntime computes from an exported graph what `predict` does, and so does our import."""

import numpy as np
import onnx
import onnxruntime
import pytest

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.ir.block import ops_within
from tests import random_graphs
from tests.files.onnx_cases import LOOPS, MODELS, REPEATABLE, fed_call, feeds_for, output_of
from tests.ops.test_every_op import SIZED, batched
from tests.support import close


def session(graph):
    model = al.to_onnx(graph) if isinstance(graph, al.Graph) else graph
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def agree(output, *feeds, tolerance=1e-5, imports=True):
    graph = al.Graph(output)
    model = al.to_onnx(graph)
    runtime, program = session(model), graph.compile()
    imported = al.from_onnx(model).compile() if imports else None
    for fed in feeds:
        fed = {info.name: np.asarray(fed[info.name]) for info in runtime.get_inputs()}
        expected = as_list(program.predict(**fed))
        runs = [runtime.run(None, fed)]
        if imported is not None:
            runs.append(as_list(imported.predict(**{name: fed[name] for name in imported.feeds})))
        for results in runs:
            for actual, wanted in zip(results, expected, strict=True):
                assert actual.dtype == wanted.dtype
                close(actual.astype(float), wanted.astype(float), tolerance)


def as_list(results):
    return list(results.values()) if isinstance(results, dict) else [results]


def rows(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


every_sample = pytest.mark.parametrize(("kind", "sample"), REPEATABLE.values(), ids=REPEATABLE)


def test_random_floats_have_their_distribution_and_other_draws_are_refused():
    x = al.input("x", (None,))
    drawn = {"a": al.random.normal(x, 2), "b": al.random.normal(x, 2), "u": al.random.uniform(x, 5)}
    a, b, u = session(al.Graph(drawn)).run(None, {"x": np.ones(20_000, np.float32)})
    close([a.mean(), a.std(), np.corrcoef(a, b)[0, 1], u.mean(), u.max()], [1, 2, 0, 3, 5], 0.06)
    with pytest.raises(al.GraphError, match=r"not .'bernoulli'"):
        al.to_onnx(al.Graph(al.random.bernoulli(x)))


@every_sample
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_every_op(kind, sample, dtype):
    if dtype == np.float16 and ("pattern" in sample.attributes or "entropy" in kind.name):
        dtype = np.float32  # sparse weights have no float16, nor do its rows sum to 1
    output, _, fed = fed_call(kind, sample, dtype)
    has_erf = kind.name in ("gelu", "normal_cdf")  # which runs in float32
    tolerances = {np.float16: 2e-2, np.float32: 1e-5, np.float64: 1e-6 if has_erf else 1e-11}
    agree(output, fed, tolerance=tolerances[dtype])


@every_sample
def test_the_derivatives_of_every_op(kind, sample):
    output, inputs, fed = fed_call(kind, sample, np.float64)
    results = {"result": output}
    if inputs and kind.differentiable and not kind.blocks_gradient and output.dtype.kind == "f":
        slopes = al.gradients(al.sin(output).sum(), list(inputs.values()))
        results |= {f"slope{i}": slope for i, slope in enumerate(slopes)}
    agree(results, fed, tolerance=1e-6)


@pytest.mark.parametrize(
    "name",
    sorted({kind.name for kind, _ in REPEATABLE.values()} & {*al.ops.__all__} - {*SIZED}),
)
def test_every_public_op_takes_any_batch_size(name):
    samples = [(kind, sample) for kind, sample in REPEATABLE.values() if kind.name == name]
    cases = [case for kind, sample in samples if (case := batched(kind, sample))]
    assert cases
    for output, fed in cases:
        longer = {key: np.concatenate([array] * 3) for key, array in fed.items()}
        agree(output, fed, longer, tolerance=1e-6)


@pytest.mark.parametrize("name", SIZED)
def test_ops_that_take_the_batch_size_as_a_setting(name):
    x = al.input("x", (None, 1))
    agree(SIZED[name](al, x) * x, {"x": rows(1, 1)}, {"x": rows(3, 1)})


@pytest.mark.parametrize("name", MODELS)
def test_every_layer(name):
    output = output_of(MODELS[name])
    agree(output, *feeds_for(output))


@pytest.mark.parametrize("name", LOOPS)
def test_loops_and_their_gradients(name):
    x = al.input("x", ("time", None, 3), np.float64)
    output = LOOPS[name](x)
    results = {"output": output, "slope": al.gradients(al.sin(output).sum(), [x])[0]}
    agree(results, *feeds_for(output), tolerance=1e-9)


SIZE_FORMULAS = {
    "roll": lambda x: al.roll(x, (-7, 2), (2, 3)),
    "split": lambda x: al.split(al.concatenate([x, -x], 2), 2, 2)[1],
    "tile": lambda x: al.tile(x, (1, 2, x.shape[3], 1)),
    "triu": lambda x: al.triu(x, x.shape[2] - 4),
    "sort": lambda x: al.sort(x) + al.argsort(x, 2) + al.topk(x, 1, 2).indices,
    "arange": lambda x: x.sum() * al.arange(0.5, x.shape[2], 0.75),
    "modulo": lambda x: x * (x.shape[2] % 4) + (-9 % x.shape[3]) + np.sqrt(x.shape[2]),
    "pool": lambda x: al.adaptive_avg_pool2d(x, (2, 3)),
    "nearest": lambda x: al.interpolate(x, scale_factor=(1.2, 0.7)),
    "nearly doubled": lambda x: al.interpolate(x, scale_factor=2.3),
    "nearest to a size": lambda x: al.interpolate(x, (7, 4)),
    "bilinear": lambda x: al.interpolate(x, scale_factor=1.2, mode="bilinear"),
    "bilinear to a size": lambda x: al.interpolate(x, (1, 2 * x.shape[2]), mode="bilinear"),
    "corners": lambda x: al.interpolate(x, (1, 7), mode="bilinear", align_corners=True),
    "transposed": lambda x: al.conv_transpose2d(x, np.ones((2, 1, 2, 2), x.dtype), None, 2, 1, 1),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SIZE_FORMULAS)
def test_any_image_size(name, dtype):
    output = SIZE_FORMULAS[name](al.input("x", (None, 2, "height", "width"), dtype))
    agree(output, {"x": rows(1, 2, 3, 10, dtype=dtype)}, {"x": rows(2, 2, 6, 3, dtype=dtype)})


def test_rounding_and_sorting_at_ties():
    a, b = al.input("a", (None,), np.float64), al.input("b", (None,), np.float64)
    results = {"floor": a // b, "rest": a % b, "round": al.round(a), "order": al.argsort(a)}
    results |= {"top": al.topk(a, 5).indices, "least": al.argmin(a)}
    results["none"] = al.topk(a.astype(np.float32), 0).values
    agree(
        results,
        {"a": [1, 1, -6, 2.5, -6, 0.5, 1], "b": [0.1, -0.3, 3, -2.5, 4, 2, 1]},
        tolerance=1e-14,
    )


WHOLE = ["add", "multiply", "maximum", "minimum", "less", "equal", "not_equal"]
WHOLE += ["logical_and", "matmul", "power"]
WHOLE_UNARY = ["square", "abs", "relu", "sum", "max", "min", "argmax", "mean"]
WHOLE_UNARY += ["logical_not", "ones_like", "transpose", "argmin", "argsort", "sort", "cumsum"]
WHOLE_UNARY += ["prod", "floor", "round", "sign", "any", "all", "tril", "flip"]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int32, np.int64])
def test_integers_and_booleans(dtype):
    x = al.input("x", (None, 3), dtype)
    results = {
        name: getattr(al, name)(x, x[:1, ::-1] if name != "matmul" else x.T) for name in WHOLE
    }
    results |= {name: getattr(al, name)(x) for name in WHOLE_UNARY}
    results |= {"where": al.where(x, x, x[::-1]), "pad": al.pad(x, 1), "clip": al.clip(x, 1, 2)}
    results |= {"stack": al.stack([x, x]), "wide": al.broadcast_to(x, (2, *x.shape))}
    results |= {"quotient": (x - 3) // 2, "rest": (x + 0) % -3}
    agree(results, {"x": np.array([[0, 3, 1], [2, 0, 5]]).astype(dtype)})


KEYS = [
    *[np.s_[a:b:step] for a in (None, -5, 1, 9) for b in (None, -7, -1, 2) for step in (1, -2)],
    np.s_[-1, None, ..., 0],
    np.s_[:, [0, 2], [1, -1]],
    np.s_[:, [0, 2], None, [1, -1]],
    np.s_[0, :, [[1], [-1]]],
    np.s_[None, :, 1, [3, 0]],
    np.s_[..., np.array([True, False, True, True])],
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_and_its_gradient(key):
    x = al.input("x", (None, 3, 4))
    picked = x[key]
    results = {"picked": picked, "slope": al.gradients(al.sin(picked).sum(), [x])[0]}
    agree(results, *({"x": rows(n, 3, 4)} for n in (1, 3, 8)))


def test_arithmetic_on_unknown_sizes():
    x = al.input("x", (None, "time", 4))
    batch, time, _ = x.shape
    results = {
        "folded": x.reshape(batch * time, 4),
        "split": x.reshape(batch, 2 * time, 2),
        "scaled": x.sum() / batch**0.5 + (time - 7) // 2 + 1 / time,
        "half": x[:, : time // 2 + 1],
        "joined": al.concatenate([x, x[:1]]).reshape(batch + 1, -1),
        "spread": al.var(x, 1, ddof=1),
        "wide": al.broadcast_to(x[:, :1], (batch, time, 4)),
        "hot": al.one_hot(al.argmax(x, 1), time),
    }
    agree(results, {"x": rows(1, 2, 4)}, {"x": rows(3, 5, 4)})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_conv_net_takes_any_image_size_and_uses_its_running_statistics(dtype):
    model = nn.Sequential(
        nn.Conv2d(1, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()
    ).astype(dtype)
    model(3 + rows(4, 1, 6, 6))
    output = model(al.input("x", (None, 1, "height", "width"), dtype))
    agree(output, {"x": rows(1, 1, 6, 6, dtype=dtype)}, {"x": rows(3, 1, 9, 4, dtype=dtype)})


def test_extreme_inputs():
    x = al.input("x", (None,), np.float64)
    values = np.array([-1e4, -700, -30, -1e-20, 0, 1e-20, 30, 1e4, 1e300])
    functions = [al.softplus, al.sigmoid, al.softmax, al.logsumexp, lambda x: al.log1p(abs(x))]
    for function in functions:
        (actual,) = session(al.Graph(function(x))).run(None, {"x": values})
        np.testing.assert_allclose(actual, function(values).value, 1e-9, 1e-15)
    for ours, exact in (al.log1p, np.log1p), (al.expm1, np.expm1):
        (tiny,) = session(al.Graph(ours(x))).run(None, {"x": np.array([1e-20, 1e-10])})
        np.testing.assert_allclose(tiny, exact([1e-20, 1e-10]), 1e-14)


def test_nested_conds_with_several_results_and_their_gradients():
    x, layer = al.input("x", (None, 2)), nn.Linear(2, 2)

    def positive(h):
        return al.cond(h[0, 1] > 0, lambda: (layer(h), h.sum()), lambda: (h * h, h.mean()))

    a, b = al.cond(x[0, 0] > 0, positive, lambda h: (al.sqrt(h * h + 1), 2.0 * h.max()), x)
    slope, for_weight = al.gradients(al.sin(a).sum() * b, [x, layer.weight])
    signs = [[1, 1], [1, -1], [-1, 1]]
    feeds = [{"x": np.float32([first, [0.3, 0.4]])} for first in signs]
    agree({"a": a, "b": b, "slope": slope, "for_weight": for_weight}, *feeds)


def test_the_branch_that_is_not_taken_does_not_run():
    tokens, table = al.input("tokens", (None,), int), al.parameter(rows(3, 2))
    output = al.cond(tokens.max() < 3, lambda: al.embedding(tokens, table).sum(), table.sum)
    agree(output, {"tokens": [0, 2]}, {"tokens": [50]})


def test_dropout_pinned_to_training_stays_random_and_its_gradient_shares_the_mask():
    x = al.input("x", (None,))
    dropped = al.dropout(x, 0.25, training=True)
    graph = al.Graph({"dropped": dropped, "slope": al.gradients(dropped.sum(), [x])[0]})
    result, slope = session(graph).run(None, {"x": np.ones(4000, np.float32)})
    close(np.unique(result), [0, 4 / 3], 1e-6)
    assert 0.2 < (result == 0).mean() < 0.3
    close(slope, result)


def test_a_loop_draws_afresh_in_each_iteration():
    x = al.input("x", (2, None))
    _, dropped = al.scan(lambda _, row: (None, al.dropout(row, 0.25, training=True)), None, x)
    ((first, second),) = session(al.Graph(dropped)).run(None, {"x": np.ones((2, 4000), np.float32)})
    close([(first == 0).mean(), (first * second == 0).mean()], [0.25, 1 - 0.75**2], 0.04)


@pytest.mark.parametrize("seed", range(300))
def test_random_models(seed):
    dtype, tolerance = (np.float32, 2e-3) if seed % 3 == 0 else (np.float64, 1e-5)
    model = random_graphs.RandomModel(seed, dtype)
    output, loss = model(al.input("x", (None, 4), dtype), al.target("y", (None,), int))
    results = {"output": output, "loss": loss}
    if seed % 3 == 1:
        results["slope"] = al.gradients(loss, [model.scalar])[0]
    ops = {
        op.name for node in al.Graph(results).nodes.values() for op in ops_within(node.operation)
    }
    if random_graphs.CUSTOM.name in ops:
        with pytest.raises(al.GraphError, match="custom op"):
            al.to_onnx(al.Graph(results))
        return
    feeds = [dict(zip("xy", random_graphs.data(seed, n, dtype))) for n in (1, 3, 4, 5)]
    agree(results, *feeds, tolerance=tolerance, imports=seed < 30)
