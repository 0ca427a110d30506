import gc
import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.core.randomness import generator
from autograd_lab.runtime import cache
from tests.support import batch, classifier, close, same_state

X, Y = batch()


@pytest.fixture
def model():
    layers = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.2), nn.Linear(6, 3)
    return nn.Sequential(*layers)


@pytest.fixture(params=[False, True], ids=["plain", "optimized"])
def program(request, model):
    return classifier(model, 4, optim.Adam(model.parameters(), lr=0.01), request.param)


def eager_prediction(model, X):
    return al.softmax(model.eval()(X)).value


def with_nan(array):
    array = array.copy()
    array[2, 1] = np.nan
    return array


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((X[:, :3], Y), {}, r"'x' has shape \(8, 3\), but should have \(batch, 4\)"),
        ((X[0], Y[0]), {}, "add a batch axis"),
        ((X, Y[:5]), {}, "batch is 5, but feed 'x' made it 8"),
        ((X,), {}, r"needs the feed\(s\) \['y'\]"),
        ((X,), {"labels": Y}, "no feed named 'labels'"),
        ((X, Y), {"x": X}, "twice"),
        ((X, Y, Y), {}, "got 3 arrays"),
        ((X[:0], Y[:0]), {}, "empty"),
        ((X, Y + 1), {}, r"label 3 .*forward step \d+"),
        ((X, Y - 1), {}, "label -1"),
        ((X, Y + 0.5), {}, r"\d\.5"),
        ((with_nan(X), Y), {}, r"'x' holds 1 NaN.*\(2, 1\)"),
        ((pd.DataFrame(with_nan(X), columns=list("abcd")), Y), {}, "column 'b'"),
        ((X, ["cat"] * 8), {}, "'y'.*text"),
        ((X[:1], Y[:1]), {}, "more than one value per channel"),
    ],
)
def test_bad_data_is_named_and_changes_nothing(program, model, args, kwargs, cause):
    program.step(X, Y)
    before, random = model.state_dict(), generator.bit_generator.state
    for call in (program.step, program.backward):
        with pytest.raises(ValueError, match=cause):
            call(*args, **kwargs)
    assert same_state(model.state_dict(), before) and generator.bit_generator.state == random
    assert program.optimizer.steps == 1 and all(p.grad is None for p in model.parameters())


def test_evaluation_refuses_nan_too(program):
    with pytest.raises(ValueError, match="NaN"):
        program.predict(with_nan(X))


def test_data_may_come_in_any_ordinary_form(program):
    expected = program.loss(X, Y)
    for args, kwargs in [
        ((X.tolist(), Y.tolist()), {}),
        ((X.astype(float), Y.astype(np.uint8)), {}),
        ((np.asfortranarray(X), Y.astype(float)), {}),
        ((X.astype(">f4"), Y[:, None]), {}),
        ((pd.DataFrame(X), pd.Series(Y)), {}),
        ((al.tensor(X), al.tensor(Y)), {}),
        ((), {"y": Y, "x": X}),
        ((X,), {"y": Y}),
        (({"x": X, "y": Y},), {}),
    ]:
        for _ in range(2):  # the second call may take a shortcut
            close(program.loss(*args, **kwargs), expected, 1e-6)


def test_a_shortcut_never_skips_a_check_on_values(program):
    program.loss(X, Y.astype(float))
    with pytest.raises(ValueError, match=r"\.5"):
        program.loss(X, Y + 0.5)


def test_feeds_are_inputs_then_targets_and_calls_need_only_their_own():
    y, b, a = al.target("y", (None, 1)), al.input("b", (None, 1)), al.input("a", (None, 1))
    program = al.Graph(a - b, loss=al.mse_loss(a, y)).compile()
    assert program.feeds == ["b", "a", "y"]
    same = np.ones((1, 1), np.float32)
    assert program.predict(same, same) == 0 and program.predict(same, 3 * same) == 2
    assert program.loss(a=[3], y=[1]) == program.loss([0], [3], [1]) == 4


def test_columns_in_another_order_are_refused(program):
    frame = pd.DataFrame(X, columns=list("abcd"))
    program.step(frame, Y)
    with pytest.raises(al.ShapeError, match="order"):
        program.predict(frame[list("bacd")])


def test_the_call_sets_the_mode(model):
    model.eval()
    program = classifier(model, 4, optim.SGD(model.parameters(), lr=0))
    assert program.step(X, Y) != program.step(X, Y) and model[1].num_batches_tracked.item() == 2
    model.train()
    assert program.loss(X, Y) == program.loss(X, Y)
    close(program.predict(X[:1]), eager_prediction(model, X[:1]), 1e-6)


def test_a_bool_pins_the_mode():
    x = al.input("x", (None,))
    always, never = al.dropout(x, training=True), al.dropout(x, training=False)
    program = al.Graph(always, loss=(never * al.parameter(1.0)).sum()).compile()
    assert set(program.predict(np.ones(50))) == {0, 2} and program.backward(np.ones(51)) == 51


def test_two_dropouts_of_one_tensor_draw_two_masks():
    x = al.input("x", (None,))
    difference = al.dropout(x, training=True) - al.dropout(x, training=True)
    assert al.Graph(difference).compile().predict(np.ones(50)).any()


def test_results_and_weights_that_were_handed_out_never_change(program, model):
    handed = [program.predict(X), model[0].weight.value]
    program.step(X, Y)
    program.backward(X, Y)
    handed += [model[0].weight.value, model[0].weight.grad, program.trace(X, Y).values["0.weight"]]
    copies, fed = [array.copy() for array in handed], X.copy()
    for _ in range(3):
        program.step(fed, Y), program.backward(fed, Y), program.predict(fed)
    assert all(map(np.array_equal, [*handed, fed], [*copies, X]))


def test_step_neither_reads_nor_writes_grad_and_backward_accumulates():
    w = al.parameter(3.0)
    program = al.Graph(loss=w * w).compile(optim.SGD([w], lr=0.25))
    program.backward(), program.backward()
    program.step()
    assert (w.grad, w.item()) == (12, 1.5)


def test_a_program_sees_every_change_to_its_model(program, model):
    program.step(X, Y), program.predict(X)
    model[4].bias.value = [5, 0, 0]
    close(program.predict(X), eager_prediction(model, X), 1e-6)

    model[0].weight.requires_grad = False
    frozen = model[0].weight.value
    program.step(X, Y)
    assert np.array_equal(model[0].weight.value, frozen) and 4.9 < model[4].bias.value[0] != 5
    model[0].weight.requires_grad = True
    program.step(X, Y)
    assert not np.array_equal(model[0].weight.value, frozen)

    program.optimizer.lr, before = 0, model[4].weight.value
    program.step(X, Y)
    assert np.array_equal(model[4].weight.value, before)

    model.astype(np.float64)
    program.optimizer.lr = 0.01
    program.step(X, Y)
    assert model[4].weight.value.dtype == np.float64
    close(program.predict(X), eager_prediction(model, X))


def test_a_stored_tensor_is_no_constant():
    scale = al.tensor(2.0)
    program = al.Graph(al.exp(scale * 0) + scale).compile()
    assert program.predict() == 3
    scale.value = 5
    assert program.predict() == 6


def test_programs_and_eager_steps_can_take_turns_on_one_optimizer():
    def run(turns):
        al.seed(0)
        model = nn.Linear(4, 3).astype(float)
        optimizer = optim.Adam(model.parameters(), lr=lambda step: 0.1 / (1 + step))
        programs = [classifier(model, 4, optimizer, optimize) for optimize in (False, True)]
        for turn in turns:
            if turn < 2:
                programs[turn].step(X, Y)
            else:
                optimizer.zero_grad(), programs[0].backward(X, Y), optimizer.step()
        return model.weight.value

    close(run([1, 0, 1, 1, 2, 1, 2, 0]), run([2] * 8))


def test_an_optimizer_for_another_model_is_refused(model):
    with pytest.raises(al.GraphError, match="shares no parameter"):
        classifier(model, 4, optim.SGD(nn.Linear(4, 3).parameters()))
    with pytest.raises(al.GraphError, match="needs an optimizer"):
        classifier(model, 4).step(X, Y)


@pytest.mark.parametrize("rule", [optim.SGD, optim.Adam, optim.RMSprop])
@pytest.mark.parametrize("optimize", [False, True])
def test_a_step_that_is_not_finite_changes_nothing_and_training_goes_on(rule, optimize):
    x, w, v = al.input("x", ()), al.parameter(1.0), al.parameter(1.0)
    program = al.Graph(loss=al.sqrt(w * x) + v).compile(rule([w, v]), optimize)
    for bad, where in [(0, "backward step"), (-1, "forward step")]:
        with pytest.raises(al.NumericalError, match=f"{where}.*sqrt") as caught:
            program.step(bad)
        assert "al.sqrt(w * x)" in caught.value.finding.line.text
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
        assert (w.item(), v.item(), program.optimizer.steps) == (1, 1, 0)
    assert program.step(4) == 3 and v.item() < 1


def test_cross_entropy_refuses_scores_and_logit_losses_refuse_probabilities():
    x, y = al.input("x", (None, 4)), al.target("y", (None,), int)
    with pytest.raises(al.GraphError, match="softmax_cross_entropy"):
        al.Graph(loss=al.cross_entropy(x, y)).compile().loss(X, Y)
    with pytest.raises(al.GraphError, match="straight from softmax"):
        al.softmax_cross_entropy(al.softmax(x), y)
    with pytest.raises(al.GraphError, match="straight from sigmoid"):
        al.binary_cross_entropy_with_logits(al.sigmoid(x)[:, 0], y)


def test_fusion_removes_the_underflow():
    graph = al.Graph(loss=al.cross_entropy(al.softmax(al.parameter([[0.0, 1000.0]])), [0]))
    assert graph.compile(optimize=False).loss() == np.inf and graph.compile().loss() == 1000


def test_two_threads_get_their_own_results_and_lose_no_step():
    x, w = al.input("x", (None, 300)), al.parameter(np.zeros(300, np.float32))
    program = al.Graph(al.tanh(x), loss=w.sum()).compile(optim.SGD([w], lr=1))
    wrong = []

    def work(value):
        data = np.full((50, 300), value, np.float32)
        for _ in range(200):
            program.step()
            if not np.allclose(program.predict(data), np.tanh(value)) or np.ptp(w.value):
                wrong.append(value)

    threads = [threading.Thread(target=work, args=(value,)) for value in (0.1, 0.9)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong and set(w.value) == {-400}


def growth(work, rounds):
    """Bytes that a second stretch of work keeps beyond the first."""
    tracemalloc.start()
    sizes = []
    for stretch in range(2):
        for i in range(rounds):
            work(stretch * rounds + i)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return sizes[1] - sizes[0]


def test_memory_stays_flat_over_hundreds_of_batch_sizes(monkeypatch):
    monkeypatch.setattr(cache, "MAX_RUNNERS", 64)
    w = al.parameter(np.ones(4, np.float32))
    program = al.Graph((al.input("x", (None, 4)) * w).sum()).compile()

    def work(i):
        assert program.predict(np.ones((i + 1, 4), np.float32)) == 4 * (i + 1)

    assert growth(work, 2 * cache.MAX_RUNNERS) < 1_000_000


def test_memory_stays_flat_in_an_eager_loop_and_over_rerun_cells():
    w = al.parameter(1.0)
    optimizer = optim.Adam([w])

    def train(_):
        optimizer.zero_grad(), (w * w).backward(), optimizer.step()

    def rerun(_):
        al.Graph(loss=w * w).compile(optimizer).step()

    assert growth(train, 2000) < 2000 * 8  # bytes a step, where the smallest object takes 16
    assert growth(rerun, 40) < 20_000


def test_a_program_can_be_pickled_with_its_model(program, model):
    program.step(X, Y)
    new_program, new_model = pickle.loads(pickle.dumps((program, model)))
    for each in (program, new_program):
        al.seed(1)
        each.step(X, Y)
    assert same_state(new_model.state_dict(), model.state_dict())
