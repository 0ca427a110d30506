"""`al.compile` as users call it, and what its calls cost in compilations."""

import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.runtime import cache, dispatch
from tests.support import MODES, batch, close, same_state, value_and_gradients

X, Y = batch()


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Dropout(0.2), nn.Linear(6, 3))


@pytest.fixture
def program(model):
    return al.compile(model, al.softmax_cross_entropy, optim.Adam(model.parameters(), lr=0.01))


@pytest.fixture
def lowered(monkeypatch):
    """The kinds of call that have been compiled."""
    kinds, lower = [], dispatch.lower
    monkeypatch.setattr(dispatch, "lower", lambda *args: kinds.append(args[1]) or lower(*args))
    return kinds


def test_the_main_job():
    data = al.datasets.digits()
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    program = al.compile(model, al.softmax_cross_entropy, optim.Adam(model.parameters(), lr=0.01))
    history = al.Trainer(program, data.train, data.test).fit(epochs=20, progress=False)
    X, y = data.test
    assert history["test_accuracy"][-1] == (program.predict(X).argmax(1) == y).mean() > 0.95
    assert history["test_loss"][-1] == pytest.approx(program.loss(X, y), rel=1e-5)


def test_feeds_are_the_required_parameters_and_come_in_any_ordinary_form(program):
    assert isinstance(program, al.Program) and program.feeds == ["x", "target"]
    expected = program.loss(X, Y)
    for args, kwargs in [
        ((X.tolist(), Y.tolist()), {}),
        ((pd.DataFrame(X), pd.Series(Y)), {}),
        ((np.asfortranarray(X), Y.astype(np.uint8)), {}),
        ((), {"target": Y, "x": al.tensor(X)}),
        (({"x": X, "target": Y},), {}),
    ]:
        for _ in range(2):
            close(program.loss(*args, **kwargs), expected, 1e-6)
    keyed = al.compile(lambda a, *, b, c=3: a - b * c)
    assert keyed.feeds == ["a", "b"] and keyed.predict(10, 2) == 4


def test_a_target_that_is_named_like_an_input_may_be_left_out():
    program = al.compile(lambda x: 2 * x, lambda output, x: (output - x).sum())
    assert (program.loss([3.0]), program.loss([3.0], [1.0])) == (3, 5)


def test_results_keep_their_form_and_may_hold_the_loss():
    w = al.parameter(2.0)
    program = al.compile(
        lambda x: {"loss": (w * x).sum(), "parts": (x, [w, None])}, optimizer=optim.SGD([w], 1)
    )
    loss, outputs = program.step_with_outputs(np.array([3.0]))
    assert (loss, w.item()) == (6, -1)
    assert outputs == {"loss": 6, "parts": (3, [2, None])}
    assert al.compile(lambda x: (w * x).sum()).loss([4.0]) == -4


@pytest.mark.parametrize("by_hand", [False, True])
def test_step_with_outputs_gives_the_training_pass(model, program, by_hand):
    if by_hand:
        logits = model(al.input("x", (None, 4)))
        loss = al.softmax_cross_entropy(logits, al.target("y", (None,), int))
        program = al.Graph(logits, loss=loss).compile(program.optimizer)
    evaluated = program.predict(X)
    loss, logits = program.step_with_outputs(X, Y)
    close(al.softmax_cross_entropy(logits, Y).value, loss, 1e-6)
    assert not np.allclose(logits, evaluated) and program.optimizer.steps == 1


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda m: al.compile(nn.ReLU), "not the class ReLU"),
        (lambda m: al.compile(m, optim.SGD(m.parameters())), "The order is"),
        (lambda m: al.compile(m, al.mse_loss, optim.SGD), "takes an optimizer"),
        (lambda m: al.compile(lambda *xs: xs), "names its parameters"),
        (lambda m: al.compile(m, backend="cuda"), "no 'cuda'"),
        (lambda m: al.compile(m).loss(X), "needs a loss"),
        (lambda m: al.compile(lambda x, h=0: x + h, al.mse_loss).predict(X, X), "'h', is no feed"),
        (lambda m: al.compile(lambda x: SimpleNamespace(x=x)).predict(X), "a SimpleNamespace"),
        (lambda m: al.compile(lambda x: al.seed(3) or x).predict(X), "cannot seed"),
        (lambda m: al.compile(m, al.mse_loss).step(X, X), "needs an optimizer"),
        (lambda m: al.compile(m, lambda z: z).loss(X), "a loss is a scalar"),
        (lambda m: al.compile(m, lambda z: None).loss(X), "must return a tensor"),
        (lambda m: al.compile(lambda x: None).predict(X), "`return` missing"),
        (lambda m: al.compile(m, al.mse_loss).loss(X), r"needs the feed\(s\) \['target'\]"),
        (lambda m: al.compile(m).predict(X[:, :3]), "takes 4 features"),
        (lambda m: al.compile(m).predict(X[:0]), "empty"),
        (lambda m: al.compile(m).predict(X * np.nan), "NaN"),
        (lambda m: al.compile(m).schedule("predict"), "not yet been fed"),
        (lambda m: al.compile(m, al.sum, optim.SGD([al.parameter(1.0)])).step(X), "shares no"),
        (lambda m: al.compile(lambda x: x[x > 0]).predict(X), r"al\.where"),
    ],
)
def test_misuse_is_a_clear_error(model, use, cause):
    with pytest.raises(ValueError, match=cause):
        use(model)


def test_it_has_the_drawings_graph_and_export_of_any_program(model, program):
    assert "nothing to draw yet" in program._repr_mimebundle_()["text/html"]
    program.loss(X, Y)
    assert "schedule of step for batch=32" in program._repr_mimebundle_()["text/plain"]
    assert program.schedule("predict", batch=5)[-1].output.shape == (5, 3)
    assert program.trace(X, Y).gradients["0.weight"].shape == (6, 4)
    assert program.trace(X, Y, optimized=True).schedule.kind == "step"
    for graph in (program.graph, al.from_onnx(al.to_onnx(program))):
        close(graph.compile().predict(X[:3]), program.predict(X[:3]), 1e-6)


def test_a_step_that_is_not_finite_names_the_line():
    w = al.parameter(1.0)
    with pytest.raises(al.NumericalError, match=r"al\.sqrt\(w \* x\)"):
        al.compile(lambda x: al.sqrt(w * x), None, optim.SGD([w])).step(-1.0)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_alike_and_apart(model, program, clone):
    program.step(X, Y)
    other_program, other = clone((program, model))
    for each in (program, other_program):
        al.seed(1)
        each.step(X, Y)
    assert same_state(other.state_dict(), model.state_dict())


def test_a_copy_that_would_share_a_weight_through_a_function_is_refused(model):
    with pytest.raises(al.GraphError, match="does not copy functions"):
        copy.deepcopy(al.compile(model, lambda z: z.sum() + (model[0].weight ** 2).sum()))


def test_an_annealed_setting_of_an_op_is_soon_compiled_no_more(model, lowered):
    program = al.compile(model, al.sum)
    for p in np.linspace(0.1, 0.6, 12).tolist():
        model[2].p = p
        al.seed(0)
        loss = program.backward(X)
        al.seed(0)
        close(loss, model(X).sum().item(), 1e-5)
    assert len(lowered) <= 5


def test_a_long_cycle_of_sizes_is_compiled_once(lowered, monkeypatch):
    monkeypatch.setattr(cache, "MAX_KEPT_BYTES", 1000)  # buffers come and go, but the code stays
    program = al.compile(lambda x: al.exp(x).sum())
    for length in 3 * [*range(1, 71)]:
        assert program.predict(np.zeros(length)) == length
    assert len(lowered) == 70


@pytest.mark.parametrize(
    ("rule", "name", "values"),
    [
        (optim.SGD, "momentum", [*np.linspace(0.1, 0.9, 20), 0, 0.5]),
        (optim.RMSprop, "alpha", np.linspace(0.5, 0.9, 20)),
        (optim.Adam, "betas", [(beta, 0.99) for beta in np.linspace(0.5, 0.9, 20)]),
        (optim.Adam, "max_grad_norm", np.linspace(0.1, 0.9, 20)),
    ],
)
def test_a_setting_may_change_at_every_step_without_a_compile(lowered, rule, name, values):
    w, v = al.parameter([1.0, 2.0]), al.parameter([1.0, 2.0])
    eager, program = rule([v], 0.1), al.compile(lambda: (w**2).sum(), None, rule([w], 0.1))
    for value in values:
        setattr(eager, name, value), setattr(program.optimizer, name, value)
        eager.zero_grad(), (v**2).sum().backward(), eager.step(), program.step()
    close(w.value, v.value)
    assert len(lowered) <= 4


def test_a_number_that_is_annealed_and_a_mode_that_is_toggled_compile_once(model, lowered):
    weight = 0.0
    program = al.compile(model, lambda z: weight * z.sum(), optim.SGD(model.parameters(), 0))
    model[2].p = 0
    for step in range(20):
        weight = step / 10
        model.train(step % 2 == 0)
        close(program.step(X), weight * model(X).sum().item(), 1e-5)
    assert len(lowered) == 2


@pytest.mark.parametrize("mode", MODES)
def test_the_gradients_of_many_slices_add_up(mode):
    def f(x):
        rows = sum(((t + 1) * x[:, t]).sum() for t in range(4))
        return rows + x.sum() + x[[0, 0]].sum() + (x[1:] * 10).sum()

    _, (gradient,) = value_and_gradients(mode, f, np.zeros((2, 4)))
    assert gradient.tolist() == [[4, 5, 6, 7], [12, 13, 14, 15]]


def sliced_sums(x, seed):
    """A random linear function, for arrays or tensors, whose slices and sums are used again."""
    random, pool = np.random.default_rng(seed), [x]
    keys = [0, -1, slice(None, None, -1), [0, 0, 2], (slice(None), 1), (1, 2)]

    def pick(options):
        return options[random.integers(len(options))]

    for _ in range(8):
        a, b = pool[-1], pick(pool)
        slices = sum(b[pick(keys)] * pick([1, 2]) for _ in range(random.integers(4)))
        pool.append(pick([a + a, a + b, a - b, a]) + slices)
    return sum(pool[-1][pick(keys)].sum() for _ in range(3))


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_slices_and_sums_has_the_exact_gradient(seed):
    exact = [sliced_sums(unit, seed) for unit in np.eye(9).reshape(9, 3, 3)]
    x = al.parameter(np.ones((3, 3)))
    for backward in (
        sliced_sums(x, seed).backward,
        al.compile(lambda: sliced_sums(x, seed)).backward,
    ):
        x.grad = None
        backward()
        assert x.grad.ravel().tolist() == exact


def test_the_slices_of_one_tensor_share_one_gradient_array(monkeypatch):
    x = al.parameter(np.ones((3, 50)))

    def loss():
        return sum(al.sin(x[:, t]) for t in range(50)).sum()

    schedule = al.compile(loss, optimize=False).schedule("backward")
    assert sum(step.output.shape == x.shape for step in schedule) == 1
    shapes, zeros, total = [], np.zeros, loss()
    monkeypatch.setattr(np, "zeros", lambda shape, *a: shapes.append(shape) or zeros(shape, *a))
    total.backward()
    assert shapes.count(x.shape) == 1
