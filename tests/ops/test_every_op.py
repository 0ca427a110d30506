"""Driven by the ops' own samples, so a new op is covered without a new test."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.core.registry import OPS
from autograd_lab.ops import losses
from autograd_lab.ops.rounding import FloorDivide, Staircase
from tests.support import SAMPLES, close, finite_differences, varying

every_sample = pytest.mark.parametrize(("kind", "sample"), SAMPLES.values(), ids=SAMPLES.keys())
with_gradients = {
    name: (kind, sample)
    for name, (kind, sample) in SAMPLES.items()
    if kind.differentiable and not kind.blocks_gradient and varying(kind, sample)
    if sample.attributes.get("dtype") != "int64"
    if not issubclass(kind, (Staircase, FloorDivide))  # their zeros have a test of their own
}


def call(kind, sample, operands):
    al.seed(1)  # the same dropout mask every time
    return kind(**sample.attributes)(*operands)


def test_every_public_op_has_a_formula_samples_and_a_docstring_example():
    branching = {"cond", "switch", "merge"}  # these need a dead side: see test_control.py
    for name in al.ops.__all__:
        function = getattr(al, name)
        assert ">>>" in function.__doc__, name
        if name not in branching:
            assert function.op is OPS[name]
            assert function.op.latex and function.op.samples, name


@every_sample
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_placeholders_and_both_compilers_agree_with_eager(kind, sample, dtype):
    arrays = sample.arrays(dtype)
    eager = call(kind, sample, arrays)
    fed = {f"x{i}": arrays[i] for i in varying(kind, sample)}
    operands = [
        al.input(f"x{i}", array.shape, dtype) if f"x{i}" in fed else array
        for i, array in enumerate(arrays)
    ]
    symbolic = call(kind, sample, operands)
    assert (symbolic.shape, symbolic.dtype) == (eager.value.shape, eager.value.dtype)
    if kind.differentiable and fed and "dtype" not in sample.attributes:
        assert eager.dtype == dtype
    for optimize in (False, True):
        al.seed(1)
        result = al.Graph(symbolic).compile(optimize=optimize).predict(**fed)
        assert result.dtype == eager.dtype
        close(result, eager.value, 1e-5 if dtype == np.float32 else 1e-12)


@pytest.mark.parametrize(("kind", "sample"), with_gradients.values(), ids=with_gradients.keys())
def test_first_and_second_derivatives_match_finite_differences(kind, sample):
    arrays, positions = sample.arrays(), varying(kind, sample)

    def first_order(values):
        leaves = [al.parameter(a) if i in positions else a for i, a in enumerate(values)]
        output = call(kind, sample, leaves)
        weights = np.random.default_rng(2).uniform(0.5, 1, output.shape)
        # The sine gives even a linear op a second derivative, which runs through its rule's rule.
        return al.sin(output * weights).sum(), [leaves[i] for i in positions]

    def second_order(values):
        loss, leaves = first_order(values)
        return sum(al.sin(slope).sum() for slope in al.gradients(loss, leaves)), leaves

    for objective in (first_order, second_order):
        loss, leaves = objective(arrays)
        loss.backward()
        eager = [leaf.grad for leaf in leaves]
        for position, gradient in zip(positions, eager):

            def nudged(array, position=position, objective=objective):
                return objective([*arrays[:position], array, *arrays[position + 1 :]])[0].item()

            close(gradient, finite_differences(nudged, arrays[position]), 2e-5)
        for optimize in (False, True):
            for leaf in leaves:
                leaf.grad = None
            al.seed(1)
            close(al.Graph(loss=loss).compile(optimize=optimize).backward(), loss.value)
            for leaf, gradient in zip(leaves, eager):
                close(leaf.grad, gradient)


def batched(kind, sample):
    """The operands with an unknown first size, or None if the op has no such reading."""
    arrays = sample.arrays()
    if not arrays or not arrays[0].size or not arrays[0].ndim:
        return None
    rows = len(arrays[0])
    for chosen in (range(len(arrays)), [0]):
        fed = [i for i in chosen if arrays[i] is not None and arrays[i].shape[:1] == (rows,)]
        operands = [
            al.input(f"x{i}", (None, *a.shape[1:]), a.dtype) if i in fed else a
            for i, a in enumerate(arrays)
        ]
        try:
            return call(kind, sample, operands), {f"x{i}": arrays[i] for i in fed}
        except (al.ShapeError, al.GraphError):
            continue
    return None


# These have the batch size among their settings.
SIZED = {
    "broadcast_to": lambda lib, x: lib.broadcast_to(x, (x.shape[0], 2)),
    "zeros": lambda lib, x: lib.zeros((x.shape[0], 2)),
    "ones": lambda lib, x: lib.ones(x.shape),
    "full": lambda lib, x: lib.full((1, x.shape[0]), 0.5),
    "eye": lambda lib, x: lib.eye(x.shape[0], 2 * x.shape[0], k=1),
    "arange": lambda lib, x: lib.arange(x.shape[0], 4 * x.shape[0], 2)[None],
}


@pytest.mark.parametrize("name", [name for name in al.ops.__all__ if OPS.get(name, al.Op).samples])
def test_every_public_op_takes_an_unknown_batch_size(name):
    kind = OPS[name]
    if name in SIZED:
        x, data = al.input("x", (None, 1)), np.float32([[1], [2], [3]])
        program = al.Graph(SIZED[name](al, x) * x).compile()
        close(program.predict(data), SIZED[name](np, data) * data)
        return
    cases = [(sample, case) for sample in kind.samples if (case := batched(kind, sample))]
    assert cases
    for sample, (symbolic, fed) in cases:
        program = al.Graph(symbolic).compile()
        for repeats in (1, 3):
            longer = {key: np.concatenate([array] * repeats) for key, array in fed.items()}
            operands = [longer.get(f"x{i}", array) for i, array in enumerate(sample.arrays())]
            expected = call(kind, sample, operands).value
            al.seed(1)
            close(program.predict(**longer), expected)


@pytest.mark.parametrize(
    "name", ["relu", "leaky_relu", "sigmoid", "tanh", "gelu", "softplus", "softmax", "logsumexp"]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations_and_their_gradients_stay_finite_at_extreme_inputs(name, dtype):
    x = al.parameter(np.array([-1e30, -1e4, -100, 0, 100, 1e4, 1e30], dtype))
    y = getattr(al, name)(x)
    y.backward(np.ones(y.shape))
    assert np.isfinite(y.value).all() and np.isfinite(x.grad).all()
    eager, x.grad = x.grad, None
    program = al.Graph(y, loss=y.sum()).compile()
    program.backward()
    close(program.predict(), y.value, 1e-6)
    close(x.grad, eager, 1e-6)


def test_the_row_sum_tolerance_is_the_documented_one():
    al.cross_entropy([[0.5, 0.5 + 0.9 * losses.TOLERANCE]], [0])
    with pytest.raises(al.GraphError, match="softmax_cross_entropy"):
        al.cross_entropy([[0.5, 0.502]], [0])


def test_softmax_keeps_its_accuracy_in_narrow_dtypes():
    assert al.logsumexp(np.zeros(65536, np.float16)).item() == pytest.approx(11.09, abs=0.01)
    assert al.softmax(np.zeros(65536, np.float16)).value.sum(dtype=float) == 1
    assert al.log_softmax(np.float32([0, -18, -18]))[0].item() == pytest.approx(-3.046e-8, 1e-3, 0)


@every_sample
def test_tensors_give_what_arrays_give(kind, sample):
    arrays = sample.arrays(np.float32)
    tensors = [al.tensor(a) if isinstance(a, np.ndarray) else a for a in arrays]
    short, long = call(kind, sample, tensors), call(kind, sample, arrays)
    assert (short.shape, short.dtype) == (long.shape, long.dtype)
    close(short.value, long.value, 1e-6)


@pytest.mark.parametrize(("kind", "sample"), with_gradients.values(), ids=with_gradients.keys())
def test_a_replayed_jacobian_equals_one_built_row_by_row(kind, sample):
    arrays, positions = sample.arrays(), varying(kind, sample)
    jacobian = al.jacobian(lambda *operands: call(kind, sample, operands).flatten()[:50], positions)
    tensors = [al.tensor(a) if i in positions else a for i, a in enumerate(arrays)]
    for replayed, stacked in zip(jacobian(*arrays), jacobian(*tensors), strict=True):
        close(replayed, stacked.value)
