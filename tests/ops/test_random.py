import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import optim
from tests.support import close

N = 20_000
DRAWS = {
    "normal": lambda x: al.random.normal(x, 2),
    "uniform": lambda x: al.random.uniform(-1, 3, size=x.shape),
    "integers": lambda x: al.random.integers(x.shape[0], size=x.shape),
    "permutation": lambda x: al.random.permutation(x.shape[0]),
    "shuffled rows": al.random.permutation,
    "bernoulli": lambda x: al.random.bernoulli(al.sigmoid(x)),
    "categorical": al.random.categorical,
    "dropout": lambda x: al.dropout(x, training=True),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_from_one_seed_programs_draw_what_eager_code_draws_afresh_in_every_call(draw):
    X = np.linspace(-1, 1, 60, dtype=np.float32).reshape(20, 3)
    x = al.input("x", (None, 3))
    graph = al.Graph(draw(x) + 0 * x.sum())  # a size alone does not make x a feed
    al.seed(3)
    expected = [draw(al.tensor(X)).value for _ in range(3)]
    assert not np.array_equal(expected[0], expected[1])
    for program in (graph.compile(), graph.compile(optimize=False), al.compile(lambda x: draw(x))):
        al.seed(3)
        close([program.predict(X) for _ in range(3)], expected, 1e-6)


def test_the_draws_have_their_distributions():
    normal, uniform = al.random.normal(3, 2, N).value, al.random.uniform(-1, 3, N).value
    close([normal.mean(), normal.std(), uniform.mean(), uniform.var()], [3, 2, 1, 16 / 12], 0.03)
    assert uniform.min() >= -1 and uniform.max() <= 3
    close(al.random.bernoulli(0.2, N).value.mean(), 0.2, 0.01)
    close(np.bincount(al.random.integers(1, 3, N).value) / N, [0, 0.5, 0.5], 0.01)
    classes = al.random.categorical(np.tile(np.log([0.1, 0.2, 0.7]), (N, 1))).value
    close(np.bincount(classes) / N, [0.1, 0.2, 0.7], 0.01)


def test_floats_are_float32_unless_an_operand_or_dtype_says_otherwise():
    for draw in (al.random.normal, al.random.uniform, al.random.bernoulli):
        dtypes = [draw(0.5), draw(np.zeros(2)), draw(0.5, dtype=np.float16), draw(np.arange(2))]
        assert [x.dtype.name for x in dtypes] == ["float32", "float64", "float16", "float32"]


@pytest.mark.parametrize("draw", [al.random.normal, al.random.uniform])
def test_normal_and_uniform_are_differentiable_in_their_parameters(draw):
    assert al.gradcheck(lambda a, b: draw(a, b, size=(3, 2)) ** 2, np.zeros(2), np.ones(1), order=2)


def test_draws_follow_a_checkpoint(tmp_path):
    model = al.nn.Linear(1, 1)
    optimizer = optim.SGD(model.parameters())
    program = al.compile(lambda: model(al.random.normal(size=(4, 1))).sum(), None, optimizer)
    al.save(tmp_path / "run", model, optimizer)
    first = [program.step(), program.step()]
    al.load(tmp_path / "run", model, optimizer)
    assert [program.step(), program.step()] == first


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: al.random.normal(0, -1), "standard deviation"),
        (lambda: al.random.normal(np.zeros(3), size=2), "sizes 3 and 2"),
        (lambda: al.random.normal(np.zeros((2, 3)), size=3), "do not fit"),
        (lambda: al.random.uniform(dtype=int), "see integers"),
        (lambda: al.random.integers(2.5), "whole numbers"),
        (lambda: al.random.integers(3, 3), "above low"),
        (lambda: al.random.permutation(2.5), "whole number"),
        (lambda: al.random.bernoulli([0.5, 1.5]), "but is 1.5"),
        (lambda: al.random.categorical([np.nan, 0]), "NaN"),
        (lambda: al.random.categorical(1.0), "one score for each class"),
    ],
)
def test_misuse_is_a_clear_error(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw()
