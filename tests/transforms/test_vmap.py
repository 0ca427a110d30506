import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import autograd_lab as al
from autograd_lab import nn
from autograd_lab.core.ordering import topological_order
from autograd_lab.ir.block import BlockOp
from autograd_lab.ops.draws import Draw
from tests.support import MODES, SAMPLES, close, value_and_gradients, varying

RANDOM = np.random.default_rng(0)
every_mode = pytest.mark.parametrize("mode", MODES)
DETERMINISTIC = {
    name: (kind, sample)
    for name, (kind, sample) in SAMPLES.items()
    if sample.operands and not issubclass(kind, Draw) and kind.name != "dropout"
}
IN_A_LOOP = {"stored_products", "densify", "csr_matmul", "sparse_linear"}  # for many sparse weights


def looped(f, *batches):
    return al.stack([f(*row) for row in zip(*batches)])


@pytest.mark.parametrize(("kind", "sample"), DETERMINISTIC.values(), ids=DETERMINISTIC.keys())
def test_every_op_gives_what_a_loop_gives_whichever_operands_are_batched(kind, sample):
    draws = [sample.arrays(seed=seed) for seed in range(3)]
    given = [i for i, x in enumerate(draws[0]) if x is not None and i not in kind.state_operands]
    for chosen in {tuple(given), *((i,) for i in given)}:

        def f(*some, chosen=chosen):
            operands = [dict(zip(chosen, some)).get(i, x) for i, x in enumerate(draws[0])]
            return kind(**sample.attributes)(*operands)

        stacks = [np.stack([draw[i] for draw in draws]) for i in chosen]
        smooth = [i in varying(kind, sample) for i in chosen]
        batches = [al.tensor(x, requires_grad=flag) for x, flag in zip(stacks, smooth)]
        actual, expected = al.vmap(f)(*batches), looped(f, *batches)
        assert actual.dtype == expected.dtype
        close(actual.value, expected.value)
        has_loop = any(isinstance(x.op, BlockOp) for x in topological_order([actual]))
        assert not has_loop or kind.name in IN_A_LOOP
        if expected.requires_grad:
            leaves = [x for x in batches if x.requires_grad]
            slope = al.grad(
                lambda *xs, f=f: al.sin(f(*xs)).sum(), [i for i, s in enumerate(smooth) if s]
            )
            by_loop = al.gradients(al.sin(expected).sum(), leaves)
            for ours in (al.gradients(al.sin(actual).sum(), leaves), al.vmap(slope)(*batches)):
                for gradient, wanted in zip(ours, by_loop, strict=True):
                    close(gradient.value, wanted.value)


KEYS = [
    lambda x, i: x[i],
    lambda x, i: x[:, i],
    lambda x, i: x[..., i],
    lambda x, i: x[i, :, i],
    lambda x, i: x[None, :, i, 1],
    lambda x, i: x[1, :, i],
    lambda x, i: x[:, i[0], i],
    lambda x, i: x[:, i[:, None], None, i],
]


@pytest.mark.parametrize("pick", KEYS)
@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_index_arrays_and_their_gradients(pick, axes):
    xs, indices = RANDOM.normal(size=(4, 3, 3, 3)), RANDOM.integers(-3, 3, (4, 2))
    given = [x if axis == 0 else x[0] for x, axis in zip((xs, indices), axes)]
    rows = [x if axis == 0 else [x[0]] * 4 for x, axis in zip((xs, indices), axes)]
    slope = al.grad(lambda x, i: al.sin(pick(x, i)).sum())
    for f in (lambda x, i: pick(x * al.tensor(1.0), i), slope):
        close(al.vmap(f, axes)(*given), looped(f, *rows))


def test_axes_follow_the_arguments_and_the_results():
    def f(pair, scale, shift):
        return {"sum": pair[0] + pair[1] * scale + shift, "scale": scale * 2}

    a, b, shift = RANDOM.normal(size=(3, 5)), RANDOM.normal(size=(5, 3)), np.arange(5.0)
    result = al.vmap(f, ((1, 0), None), {"sum": -1, "scale": None})((a, b), 2.0, shift=shift)
    close(result["sum"], a + 2 * b.T + shift)
    close(result["scale"], 4.0)
    close(al.vmap(al.vmap(al.multiply, (None, 0)), (0, None))([1, 2], [3, 4]), [[3, 4], [6, 8]])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: al.vmap(al.add)([1, 2], [1, 2, 3]), r"sizes \[2, 3\]"),
        (lambda: al.vmap(al.add)([1, 2], 1), "None in in_axes"),
        (lambda: al.vmap(al.add, (0,))([1], [2]), "in_axes does not match.*of 1 and .*of 2"),
        (lambda: al.vmap(lambda a, b=1: a * b)([1], b=2), "by position"),
        (lambda: al.vmap(al.exp, "0")([1]), "numbers and None"),
        (lambda: al.vmap(al.exp, 1)([1]), "no axis 1"),
        (lambda: al.vmap(al.exp, None)([1]), "one size"),
        (lambda: al.vmap(al.exp, out_axes=None)([1]), "differs between"),
        (lambda: al.vmap(lambda x: x if x > 0 else -x)([1]), "al.cond"),
        (lambda: al.vmap(lambda x: x.item())([1]), "while vmap traces"),
        (lambda: al.vmap(lambda x: x + np.random.rand())([1, 2]), "al.random"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@every_mode
def test_each_sample_takes_its_own_branch_and_no_nan_comes_back_from_the_other(mode):
    def root(x, w):
        inner = lambda: al.cond(x < -5, lambda: w * x, lambda: al.log(-x) * w)  # noqa: E731
        return al.cond(x > 0, lambda: al.sqrt(x * w), inner)

    x = np.array([4.0, -1.5, -9.0, 0.25])
    ours = value_and_gradients(mode, lambda x, w: al.vmap(root, (0, None))(x, w).sum(), x, 2.0)
    loop = value_and_gradients("eager", lambda x, w: looped(root, x, [w] * 4).sum(), x, 2.0)
    for actual, expected in zip([ours[0], *ours[1]], [loop[0], *loop[1]]):
        close(actual, expected)
    slopes = al.vmap(al.grad(root, 1), (0, None))(x, 2.0)
    close(slopes, [al.grad(root, 1)(each, 2.0) for each in x])


def test_per_sample_gradients_of_a_model_eagerly_and_for_an_unknown_batch():
    layers = nn.Conv2d(1, 2, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(0), nn.Linear(2, 3)
    model = nn.Sequential(*layers).astype(float)
    X, y = RANDOM.normal(size=(5, 1, 3, 3)), RANDOM.integers(3, size=5)

    def slopes(x, label):
        return al.gradients(al.softmax_cross_entropy(model(x), label), model.parameters())

    expected = [al.stack(column) for column in zip(*map(slopes, X, y))]
    fed = al.input("x", (None, 1, 3, 3), float), al.input("y", (None,), int)
    by_hand = al.Graph({str(i): g for i, g in enumerate(al.vmap(slopes)(*fed))}).compile()
    traced = al.compile(lambda x, y: al.vmap(slopes)(x, y))
    for found in (al.vmap(slopes)(X, y), by_hand.predict(X, y).values(), traced.predict(X, y)):
        for actual, wanted in zip(found, expected, strict=True):
            close(actual, wanted)


def test_each_sample_gets_a_draw_of_its_own():
    def noisy(x):
        return al.dropout(x) + al.random.normal(size=20) + al.random.permutation(20)

    X = np.ones((3, 20), np.float32)
    al.seed(1)
    eager = al.vmap(noisy)(X).value
    assert len({row.tobytes() for row in eager}) == 3
    al.seed(1)
    program = al.compile(lambda x: (al.vmap(noisy)(x) * al.parameter(1.0)).sum())
    close(program.backward(X), eager.sum(), 1e-5)


def test_a_students_op_runs_on_one_sample_at_a_time():
    norm = al.custom_op(np.linalg.norm, lambda grad, y, x: grad * x / y)
    X = RANDOM.normal(size=(4, 3))
    close(al.vmap(norm)(X), np.linalg.norm(X, axis=1))
    close(al.vmap(al.grad(norm))(X), X / np.linalg.norm(X, axis=1, keepdims=True))


def test_batch_norm_moves_its_statistics_as_a_loop_over_the_samples_does():
    X, (ours, theirs, compiled) = RANDOM.normal(size=(3, 5, 2)), [nn.BatchNorm1d(2) for _ in "abc"]
    close(al.vmap(ours)(X), looped(theirs, X), 1e-5)
    al.compile(lambda x: al.vmap(compiled)(x).sum()).backward(X)
    for norm in (ours, compiled):
        for pair in zip(norm.state_dict().values(), theirs.state_dict().values()):
            close(*pair, 1e-6)


def test_a_branch_does_not_give_each_sample_a_copy_of_the_weights():
    layer, x = nn.Linear(256, 256), al.input("x", (1000, 256))
    y = al.vmap(lambda row: al.cond(row.sum() > 0, layer, al.negative, row))(x)
    assert al.Graph(loss=y.sum()).compile().schedule("backward").peak_bytes < 10 * 4 * x.size


@pytest.mark.parametrize("places", [[1, 7, 0], [7, 8], [1, 0], []])
def test_a_sample_causes_no_error_and_no_nan_on_the_side_that_it_does_not_take(places):
    table = al.parameter([4.0, 9.0])

    def look_up(i):
        return al.cond(i < 2, lambda: al.sqrt(table[i] - i * i), lambda: -1.0)

    expected = [[2, 8**0.5][i] if i < 2 else -1 for i in places]
    result = al.vmap(look_up)(np.array(places, int))
    close(result.value, expected)
    assert al.trace(result).first_nonfinite() is None
    close(al.gradients(result.sum(), table), [0.25 * (0 in places), 32**-0.5 * (1 in places)])
    if places:
        graph = al.Graph(al.vmap(look_up)(al.input("i", (None,), int)))
        close(graph.compile().predict(places), expected)
        close(ReferenceEvaluator(al.to_onnx(graph)).run(None, {"i": np.array(places)})[0], expected)
