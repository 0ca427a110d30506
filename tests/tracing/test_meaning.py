"""A program gives what its model gives eagerly, or raises and names the line and the cure."""

import array
import copy
import dataclasses
import functools
import itertools
import operator
import pickle
import random
import time
import weakref
from collections import ChainMap, UserDict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from ipywidgets import FloatSlider
from scipy.sparse import csr_array

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.core.randomness import generator
from tests.support import close, same_state

ONES = np.ones((1, 2), np.float32)


def traced(model, loss=None, optimizer=None, rows=None):
    return al.compile(model, loss, optimizer)


def by_hand(model, loss=None, optimizer=None, rows=None):
    output = model(al.input("x", (rows, 2)))
    return al.Graph(output, loss=None if loss is None else loss(output)).compile(optimizer)


either_way = pytest.mark.parametrize("make", [traced, by_hand])


def module(forward, **attributes):
    made = type("Net", (nn.Module,), {"forward": forward})()
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def total(output):
    return output.sum()


@either_way
def test_a_part_in_eval_stays_there_under_a_trained_head(make):
    frozen, head = nn.BatchNorm1d(2).eval(), nn.Linear(2, 1)
    model = nn.Sequential(frozen, head)
    program = make(model, total, optim.SGD(model.parameters()))
    program.step([[9, 9], [11, 11]]), program.backward([[9, 9], [11, 11]])
    assert frozen.running_mean.tolist() == [0, 0]
    frozen.train()
    program.step([[9, 9], [11, 11]])
    close(frozen.running_mean.value, [1, 1], 1e-6)


@either_way
def test_only_a_model_that_is_in_eval_and_trained_throughout_is_switched(make):
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1)).eval()
    for trained, batches in [(model[1], 0), (model, 1)]:
        make(model, total, optim.SGD(trained.parameters())).step([[9, 9], [11, 11]])
        assert model[0].num_batches_tracked.item() == batches and not model.training


def test_a_branch_on_the_mode_is_followed_or_refused_with_its_line():
    def forward(self, x):
        return 2 * self.w * x if self.training else self.w * x

    model = module(forward, w=al.parameter(np.float32(1)))
    program = traced(model, total)
    assert program.backward(ONES) == 4 and program.predict(ONES).tolist() == [[1, 1]]
    program = by_hand(model, total)
    assert program.backward(ONES) == 4
    for call in (lambda: program.predict(ONES), lambda: al.to_onnx(program.graph)):
        with pytest.raises(al.GraphError, match=r"(?s)al\.compile.*if self\.training else"):
            call()
    assert by_hand(model.eval()).predict(ONES).tolist() == [[1, 1]]


def test_the_mode_is_a_plain_bool_wherever_python_can_have_one():
    model = module(lambda self, x: x * 2 if self.training is True else x)
    assert model(ONES).sum().item() == traced(model, total).trace(ONES).values["loss"] == 4
    with pytest.raises(al.GraphError, match=r"al\.compile"):
        by_hand(model)


@either_way
def test_dropout_follows_the_call_from_any_method(make):
    class Net(nn.Module):
        def encode(self, h):
            return al.dropout(h, 0.5, training=self.training)

    for function in (Net().encode, nn.Dropout().forward, module(lambda _, h: al.dropout(h))):
        assert make(function).predict(np.ones((20, 2))).min() == 1


def test_a_graph_of_an_eager_call_is_checked_too():
    model = nn.Sequential(nn.Linear(2, 20), nn.Dropout())
    program = al.Graph(model(ONES)).compile()
    close(program.predict(), model.eval()(ONES).value, 1e-6)
    with pytest.raises(al.GraphError, match=r"al\.random"):
        al.Graph(module(lambda _, x: al.add(x, np.random.rand()))(ONES)).compile()
    pinning = module(lambda self, x: al.dropout(x, training=self.training))
    with pytest.raises(al.GraphError, match="training mode"):
        al.Graph(pinning(ONES)).compile().predict()


@pytest.mark.parametrize(
    "is_single",
    [lambda h: h.shape[0] == 1, lambda h: (h.shape != (1, 2)) is False, lambda h: len(h) < 2],
)
def test_a_branch_on_a_size_is_followed_or_refused(is_single):
    def model(h):
        return h if is_single(h) else h - h.mean(0)

    program = traced(model)
    assert [program.predict(np.ones((rows, 2))).max() for rows in (1, 3, 1)] == [1, 0, 1]
    with pytest.raises(al.GraphError, match=r"(?s)al\.compile.*Your line"):
        by_hand(model)


@either_way
@pytest.mark.parametrize("blocking", ["detach", "no_grad"])
def test_detach_and_no_grad_act_on_todays_values(make, blocking):
    def rounding(w):
        return al.where(w > 0, 1.0, -1.0) - w

    blocked = al.no_grad()(rounding) if blocking == "no_grad" else lambda w: rounding(w).detach()
    model = module(lambda self, x: (self.w + blocked(self.w)) * x[:, 0], w=al.parameter([0.3]))
    program = make(model, lambda y: ((y + 1) ** 2).sum(), optim.SGD(model.parameters(), 0.1))
    close([program.step(ONES) for _ in range(4)], [4, 0, 0, 0])


def test_a_snapshot_outside_any_model_has_two_readings_and_is_refused():
    w, x = al.parameter([0.3]), al.input("x", (None,))
    graph = al.Graph(loss=((w + (1 - w).detach()) * x).sum())
    with pytest.raises(al.GraphError, match=r"(?s)stop_gradient.*al\.tensor.*detach"):
        graph.compile()
    anchor = w.detach()  # inside a model, one from before can only be a constant
    program = al.compile(lambda: ((w - anchor) ** 2).sum() + w.sum(), None, optim.SGD([w], 0.5))
    close([program.step(), program.step()], [0.3, 0.05])


@either_way
@pytest.mark.parametrize(
    "noise",
    [
        lambda self: np.random.randn(2),
        lambda self: 1.0 if random.random() < 1e-9 else 0.0,
        lambda self: self.rng.normal(size=2),
        lambda self: np.random.default_rng().normal(),
        lambda self: time.perf_counter_ns() % 1000 + time.perf_counter(),
    ],
)
def test_outside_randomness_is_refused_and_al_random_is_named(make, noise):
    model = module(lambda self, x: x.astype(float) + noise(self), rng=np.random.default_rng(0))
    states = random.getstate(), model.rng.bit_generator.state
    with pytest.raises(al.GraphError, match=r"(?s)al\.random.*Your line \d+: .*(noise|lambda)"):
        make(model).predict(ONES)
    assert (random.getstate(), model.rng.bit_generator.state) == states


@either_way
def test_python_state_is_refused_with_its_line_and_put_back(make):
    def counting(self, x):
        self.calls += 1
        return x if self.calls < 100 else -x

    model = module(counting, calls=0)
    with pytest.raises(al.GraphError, match=r"(?s)self\.calls.*al\.tensor.*self\.calls \+= 1"):
        make(model).predict(ONES)
    assert model.calls == 0


def test_a_list_that_the_model_fills_is_refused():
    seen = []
    with pytest.raises(al.GraphError, match="step_with_outputs"):
        traced(lambda x: seen.append(2 * x) or x).predict(ONES)
    assert seen == []


@either_way
@pytest.mark.parametrize(
    "use",
    [
        lambda w: 1 if w > 0 else 2,
        lambda w: float(w),
        lambda w: w.value,
        lambda w: np.array(w),
        lambda w: w.detach().item(),
        lambda w: w.grad,
    ],
)
def test_python_cannot_use_a_weights_numbers(make, use):
    with pytest.raises(al.GraphError, match=r"(?s)al\.(cond|gradients).*Your line \d+: lambda w"):
        make(module(lambda self, x: x * use(self.w), w=al.parameter(1.0))).predict(ONES)


def test_python_may_use_the_numbers_of_a_constant_tensor():
    rate = al.tensor(2.0)
    program = traced(lambda x: x * float(rate))
    program.predict(ONES)
    rate.value = 3
    assert program.predict(ONES).max() == 3


def test_a_tensor_that_was_computed_from_parameters_beforehand_is_refused():
    w = al.parameter(1.0)
    scale = al.exp(w)
    with pytest.raises(al.GraphError, match="before the model ran"):
        traced(lambda x: x * scale).predict(ONES)


def centring(self, h):
    self.mean = 0.9 * self.mean + 0.1 * al.stop_gradient(h.mean(0))
    return h - self.mean


def centring_in_place(self, h):
    with al.no_grad():
        self.mean *= 0.9
        self.mean += 0.1 * h.mean(0)
    return h - self.mean


def centring_by_value(self, h):
    self.mean.value = 0.9 * self.mean + 0.1 * h.mean(0)
    return h - self.mean


@either_way
@pytest.mark.parametrize("forward", [centring, centring_in_place, centring_by_value])
def test_stored_tensors_assigned_in_forward_are_updates_and_stay_in_the_state(make, forward):
    model, tens = module(forward, mean=al.tensor(np.zeros(2, np.float32))), 10 * ONES
    program = make(model)
    results = [program.predict(tens), model(tens).value, program.predict(tens)]
    close([result[0, 0] for result in results], [9, 8.1, 7.29], 1e-6)
    close(model.state_dict()["mean"], [2.71, 2.71], 1e-6)
    model(tens)
    model.load_state_dict({"mean": [0, 0]})
    close(program.predict(tens), 9 * ONES, 1e-6)


@either_way
def test_a_starting_state_that_is_kept_elsewhere_is_not_overwritten(make):
    start = al.tensor(np.zeros(2, np.float32))
    model = module(centring, mean=start)
    program = make(model)
    for _ in range(2):
        close([program.predict(10 * ONES)[0, 0] for _ in range(2)], [9, 8.1], 1e-6)
        model.mean = start


@either_way
def test_a_failed_step_leaves_the_models_state(make):
    model = module(centring, mean=al.tensor(np.zeros(2, np.float32)))
    w = al.parameter(1.0)
    with pytest.raises(al.NumericalError):
        make(model, lambda h: al.log(-w * h).sum(), optim.SGD([w])).step(ONES)
    assert model.mean.tolist() == [0, 0]


def test_a_stateful_module_that_is_called_twice_by_hand_chains_its_state():
    model, x = module(centring, mean=al.tensor(np.zeros(2))), al.input("x", (None, 2))
    graph = al.Graph(model(x) + 0 * model(x))
    for each in (graph, al.Graph(graph.tensor(graph.find("output")) * 1)):
        model.mean.value = [0, 0]
        close([each.compile().predict(10 * ONES)[0, 0], model.mean.value[0]], [9, 1.9], 1e-6)


def test_a_kept_activation_is_that_of_the_latest_call():
    def forward(self, x):
        self.hidden = x + 1
        return x

    model, kept = module(forward), []
    program = traced(model)
    for rows in (1, 1, 2):
        program.predict(np.full((rows, 2), len(kept)))
        kept.append(model.hidden)
    assert [h.sum().item() for h in kept] == [2, 4, 12] and not model.state_dict()


CHANGES = {
    "a setting": lambda model: setattr(model[1], "negative_slope", 0.5),
    "a weight": lambda model: setattr(model[0], "weight", al.parameter(np.float32(-np.eye(2)))),
    "a layer": lambda model: model.__setitem__(1, nn.Tanh()),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_model_is_followed_or_refused(change):
    model = nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU())
    model[0].bias.value = [-5, -5]
    program, fixed = traced(model), by_hand(model)
    copies = [copy.deepcopy((model, fixed)), pickle.loads(pickle.dumps((fixed, model)))[::-1]]
    program.predict(ONES), fixed.predict(ONES)
    change(model)
    close(program.predict(ONES), model(ONES).value, 1e-6)
    for each, stale in [(None, fixed), *copies]:
        if each is not None:
            stale.predict(ONES), change(each)
        with pytest.raises(al.GraphError, match=r"has changed.*al\.compile"):
            stale.predict(ONES)


def test_a_change_that_means_nothing_leaves_a_hand_built_graph_alone():
    model = module(lambda self, x: x * self.rate, rate=0.5, log=[])
    program = by_hand(model)
    model.log.append(1)
    model.rate, model.note = float("0.5"), "tried"
    assert program.predict(ONES).max() == 0.5


def test_another_dtype_is_followed():
    model, X = nn.Linear(2, 2), np.full((1, 2), 1 / 3)
    programs = traced(model), al.Graph(model(al.input("x", (None, 2), float))).compile()
    for dtype in (np.float32, float):
        model.astype(dtype)
        for program in programs:
            assert program.predict(X).dtype == dtype
    for program in programs:
        close(program.predict(X), model(X).value, 1e-14)


GAIN = 1.0


def test_globals_closures_and_the_data_behind_them_are_followed(monkeypatch):
    shift, config, table = 0.0, SimpleNamespace(parts={"bias": [0.0]}), np.zeros(2)

    def helper(x):
        return x * GAIN + shift

    program = traced(lambda x: helper(x) + config.parts["bias"][0] + table)
    assert program.predict(ONES).max() == 1
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert program.predict(ONES).max() == 2
    shift = 1.0
    assert program.predict(ONES).max() == 3
    config.parts["bias"][0] = 1.0
    assert program.predict(ONES).max() == 4
    table += 1
    assert program.predict(ONES).max() == 5


@dataclasses.dataclass(slots=True)
class Slotted:
    beta: float = 1.0

    def __float__(self):
        return self.beta


class Weak:
    beta = 1.0


BY_NAME = 1.0


def set_item(holder, value):
    holder["beta"] = value


def set_beta(holder, value):
    holder.beta = value


@pytest.mark.parametrize(
    ("holder", "read", "change"),
    [
        (SimpleNamespace(beta=1.0), lambda c: getattr(c, "beta", 0), set_beta),
        (SimpleNamespace(beta=1.0), lambda c: vars(c)["beta"], set_beta),
        (type("Config", (), {"beta": 1.0}), lambda c: getattr(c, "be" + "ta"), set_beta),
        (type("Child", (Slotted,), {})(), lambda c: c.beta, set_beta),
        (Slotted(), lambda c: dataclasses.asdict(c)["beta"], set_beta),
        (Slotted(), lambda c: float(c), set_beta),
        (UserDict(beta=1.0), lambda c: c["beta"], set_item),
        (ChainMap({"beta": 1.0}), lambda c: c["beta"], set_item),
        (pd.Series({"beta": 1.0}), lambda c: c["beta"], set_item),
        (FloatSlider(1.0), lambda c: c.value, lambda c, value: setattr(c, "value", value)),
        ((d := {"beta": 1.0}).get, lambda c: c("beta"), lambda _, x, d=d: set_item(d, x)),
        ((d := {"beta": 1.0}).values(), sum, lambda _, x, d=d: set_item(d, x)),
        (
            functools.partial(round, number=1),
            lambda c: c(),
            lambda c, x: c.keywords.update(number=x),
        ),
        (
            SimpleNamespace(hidden=1.0),
            operator.attrgetter("hidden"),
            lambda c, x: setattr(c, "hidden", x),
        ),
        (weakref.ref(c := Weak()), lambda c: c().beta, lambda _, x, c=c: set_beta(c, x)),
        (array.array("d", [1]), lambda c: c[0], lambda c, x: c.__setitem__(0, x)),
        (csr_array(ONES), lambda c: c.toarray(), lambda c, value: c.data.fill(value)),
        (None, lambda _: globals()["BY_NAME"], lambda _, x: globals().update(BY_NAME=x)),
        (np.ones((5000, 2)), lambda c: c[:1], lambda c, value: c.fill(value)),
    ],
)
def test_a_setting_is_followed_wherever_it_is_kept(holder, read, change):
    program = traced(lambda x: x * read(holder))
    assert program.predict(ONES).max() == 1
    change(holder, 5.0)
    assert program.predict(ONES).max() == 5


@pytest.mark.parametrize(("old", "new"), [(1, True), (1, 1.0), (0.0, -0.0)])
def test_a_number_differs_from_an_equal_one_of_another_type_or_sign(old, new):
    settings = [old]
    program = traced(lambda x: x * len(repr(settings[0])))
    program.predict(ONES)
    settings[0] = new
    assert program.predict(ONES).max() == len(repr(new))


def test_a_number_that_is_computed_again_needs_no_new_trace(capsys):
    program = traced(lambda x: print("traced") or x * beta)
    for step in range(50, 53):
        beta = 0.5 * min(1, step / 50)
        assert program.predict(ONES).max() == 0.5
        assert ("traced" in capsys.readouterr().out) == (step == 50)


def test_the_order_of_a_dict_is_followed():
    layers = {"first": al.negative, "second": al.relu}
    program = traced(lambda x: functools.reduce(lambda h, f: f(h), layers.values(), x))
    assert program.predict(ONES).max() == 0
    layers["first"] = layers.pop("first")
    assert program.predict(ONES).max() == -1


def test_a_module_that_is_given_a_new_class_is_followed():
    model = module(lambda self, x: x + 0)
    program = traced(model)
    program.predict(ONES)
    model.__class__ = type(module(lambda self, x: x + 1))
    assert program.predict(ONES).max() == 2


@either_way
@pytest.mark.parametrize(
    "read", [lambda _, x: x.max(), lambda _, x: bool(x.max() > 0), lambda self, _: self.w]
)
def test_catching_the_error_for_a_missing_value_does_not_hide_it(make, read):
    def forward(self, x):
        try:
            return x / float(read(self, x))
        except ValueError:
            return x

    with pytest.raises(al.GraphError, match=r"(?s)al\.cond.*Your line"):
        make(module(forward, w=al.parameter(2.0))).predict(ONES)


def test_code_that_is_reloaded_in_place_is_followed():
    def model(x):
        return x + 0

    program = traced(model)
    program.predict(ONES)
    model.__code__ = (lambda x: x + 10).__code__  # as %autoreload does
    assert program.predict(ONES).max() == 11


def test_an_iterator_is_python_state():
    count = itertools.count()
    with pytest.raises(al.GraphError, match="changes count"):
        traced(lambda x: x * (next(count) >= 3)).predict(ONES)
    assert next(count) == 0


@either_way
@pytest.mark.parametrize("start", [None, al.tensor(np.zeros(2, np.float32))])
def test_a_first_run_that_differs_is_refused_and_undone(make, start):
    def forward(self, x):
        if not self.ready:
            self.mean, self.ready = x.mean(0), True
        return x - self.mean

    model = module(forward, ready=False, mean=start)
    with pytest.raises(al.GraphError, match=r"self\.(ready|mean)"):
        make(model).predict(ONES)
    assert not model.ready and model.mean is start
    model(ONES)
    assert make(model).predict(3 * ONES).max() == 2


@either_way
def test_constants_that_the_model_caches_stay_good_for_eager_code(make):
    table = functools.cache(lambda n: al.sin(al.tensor(np.arange(n) + 0.5)))

    def forward(self, x):
        if self.mask is None:
            self.mask = al.tensor(np.tril(np.ones((4, 4))))
        return x * self.mask[0, :2] + table(2)

    program = make(model := module(forward, mask=None))
    for X in (ONES, np.ones((3, 2))):
        close(program.predict(X), model(X).value, 1e-6)


@either_way
def test_a_dropout_that_is_made_as_the_model_runs_never_hears_of_eval(make):
    model, X = module(lambda self, x: nn.Dropout()(x)).eval(), np.ones((20, 2))
    assert model(X).value.min() == make(model).predict(X).min() == 0


def test_a_term_that_forward_leaves_for_the_loss_survives_an_eager_call():
    class Net(nn.Module):
        scaled = al.square  # a plain function, which is no method

        def forward(self, x):
            self.penalty = Net.scaled(x).sum()
            return x

        def loss(self, output):
            return output.sum() + self.penalty

    program = by_hand(model := Net(), model.loss)
    model(5 * ONES)
    model.note = "an edit, after which the graph is checked again"
    assert program.loss(ONES) == 4 and model.penalty.item() == 50


def test_a_derivative_in_the_graph_shares_the_draws_of_its_function():
    x = al.input("x", (None,))
    y = al.dropout(x, training=True) * al.random.normal(size=x.shape)
    result = al.Graph({"y": y, "slope": al.gradients(y.sum(), x)}).compile().predict(np.ones(30))
    close(result["y"], result["slope"], 1e-6)
    assert 0 < np.count_nonzero(result["y"]) < 30


def test_tracing_and_looking_change_nothing():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout())
    program = traced(model, total, optim.SGD(model.parameters()))
    before, stream = model.state_dict(), generator.bit_generator.state
    program.loss(np.eye(2)), program.trace(np.eye(2)), program.schedule(), program.graph
    assert same_state(model.state_dict(), before) and generator.bit_generator.state == stream
