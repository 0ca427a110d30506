import copy
import functools
import pickle
import re

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.ops.sparse import SparseLinear
from autograd_lab.ops.sparsity import Pattern
from tests.support import MODES, close, python_scan, same_state, value_and_gradients

RANDOM = np.random.default_rng(0)
W, H, XS = RANDOM.normal(size=(3, 3)), RANDOM.normal(size=(2, 3)), RANDOM.normal(size=(5, 2, 3))
every_mode = pytest.mark.parametrize("mode", MODES)


def gated(scan, w, h, xs, reverse=False):
    def advance(carry, x):
        h, c = carry["h"], carry["c"]
        c = al.sigmoid(h @ w.T + x) * c + al.cond(x.sum() > 0, al.sin, lambda v: v @ w, x)
        return {"c": c, "h": al.tanh(c)}, (c.sum(), h * x)

    carry, (totals, products) = scan(advance, {"h": h, "c": 2 * h}, xs, reverse)
    return carry["h"].sum() + al.sin(totals * np.arange(5)).sum() + al.cos(products).mean()


def nested(scan, w, h, xs):
    def outer(h, x):
        h, rows = scan(lambda v, row: (al.tanh(v @ w + row), v), h, x)
        return h, rows.sum()

    h, ys = scan(outer, h, xs)
    return h.sum() + al.sin(ys).sum()


def with_slopes(scan, w, h, xs):
    def descend(h, x):
        return h - 0.1 * al.grad(lambda v: al.sin(v @ w + x).sum())(h), None

    return al.square(scan(descend, h, xs)[0]).sum()


def second_order(scan, *leaves):
    return sum(al.sin(g).sum() for g in al.gradients(gated(scan, *leaves), leaves))


MODELS = [gated, lambda *args: gated(*args, reverse=True), nested, with_slopes, second_order]


@every_mode
@pytest.mark.parametrize("model", MODELS)
def test_values_and_gradients_are_those_of_a_python_loop(mode, model):
    value, gradients = value_and_gradients(mode, lambda *xs: model(al.scan, *xs), W, H, XS)
    expected = value_and_gradients("eager", lambda *xs: model(python_scan, *xs), W, H, XS)
    for actual, wanted in zip([value, *gradients], [expected[0], *expected[1]]):
        close(actual, wanted)


def test_carries_may_be_numbers_and_trade_places():
    (a, b), ys = al.scan(lambda ab, _: ((ab[1], ab[0] + ab[1]), ab[0]), (0, 1), None, length=6)
    assert (int(a), int(b), ys.tolist()) == (8, 13, [0, 1, 1, 2, 3, 5])
    program = al.compile(lambda x: al.scan(lambda ab, _: (ab[::-1], None), (x, -x), None, length=3))
    assert program.predict([2.0]) == ((-2, 2), None)
    total, _ = al.scan(lambda total, x: (total + x, None), 0, np.float32([0.5, 0.25]))
    assert total.dtype == np.float32 and total.item() == 0.75


def test_no_rows_leave_the_carry_as_it_was():
    w = al.parameter(2.0)
    carry, ys = al.scan(lambda c, x: (c * w, x), w, np.zeros((0, 3)))
    carry.backward()
    assert (carry.item(), ys.shape, w.grad) == (2, (0, 3), 1)


@every_mode
def test_a_carry_that_the_loss_ignores_sends_back_no_nan(mode):
    def f(w):
        return al.scan(lambda c, x: ((c[0] + w * x, al.sqrt(w * x)), None), (0.0, 0.0), [0, 1])[0][
            0
        ]

    close(value_and_gradients(mode, f, 2.0)[1], [1])


@every_mode
@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_weight_has_a_gradient_only_where_a_python_loop_gives_it_one(mode, length):
    """Weight decay moves a weight whose gradient is zero, but not one that has none."""

    def loss(scan, used, compared, only_stacked, overwritten, delayed):
        def advance(carry, x):
            h, _, older, newer = carry
            return (h * used + (compared > x) + older, x, newer, delayed * x), only_stacked * x

        first = (al.tensor(1.0), overwritten, al.tensor(0.0), al.tensor(0.0))
        return sum(scan(advance, first, al.tensor(np.arange(length) + 1.0))[0][:2])

    ours, expected = (
        value_and_gradients(mode, functools.partial(loss, scan), *[0.5] * 5)[1]
        for scan in (al.scan, python_scan)
    )
    assert ours == expected
    assert [x is None for x in ours] == [False, True, True, True, length < 3]


@pytest.mark.parametrize("depth", range(1, 12, 2))
def test_a_frozen_sparse_weight_keeps_its_memory_in_a_schedule_with_a_loop(depth):
    pattern, values = Pattern((3, 3), [0, 4, 5]), al.tensor([1.0, 2.0, 3.0])

    def advance(h, x):
        return functools.reduce(lambda h, _: al.tanh(h + x), range(depth), h), None

    def f(h):
        h = al.scan(advance, al.tensor(H), XS)[0] * h
        return al.sin(SparseLinear(pattern, -9.0, 9.0)(al.cos(al.exp(h) @ W), values)).sum()

    close(*(value_and_gradients(mode, f, H)[1] for mode in ("optimized", "eager")))


def recurrent(length="time"):
    cell = nn.Linear(3, 3).astype(float)

    def loss(xs):
        h = al.zeros_like(xs[0])
        return al.scan(lambda h, x: (al.tanh(cell(h) + x @ W), None), h, xs)[0].sum()

    return cell, loss, al.Graph(loss=loss(al.input("xs", (length, None, 3), float)))


def test_it_is_one_node_and_one_schedule_for_every_length():
    cell, loss, graph = recurrent()
    assert len(graph.nodes_of_type("scan")) == 1
    program = graph.compile()
    schedules = [program.schedule("backward", time=time) for time in (100, 1000, 10_000)]
    assert len({len(schedule) for schedule in schedules}) == 1
    assert 9 < schedules[2].peak_bytes / schedules[1].peak_bytes < 11
    assert 9 < schedules[2].flops / schedules[1].flops < 11
    for xs in (XS, XS[:2], XS[:1], XS[:3, :1]):
        cell.zero_grad()
        value, gradient = program.backward(xs), cell.weight.grad
        close(value, (eager := loss(al.tensor(xs))).value)
        close(gradient, al.gradients(eager, cell.weight).value)
        close(program.loss(xs), value)


def test_only_the_carrys_own_product_stays_in_each_loop():
    schedule = recurrent()[2].compile().schedule("backward")
    bodies = [schedule.body(step.number) for step in schedule if step.op == "scan"]
    assert [[step.op for step in body].count("matmul") for body in bodies] == [1, 1]


def test_a_prediction_stacks_nothing_that_it_does_not_return():
    w = al.parameter(np.ones(1000))
    program = al.compile(lambda xs: al.scan(lambda h, x: (al.sin(h) * x, None), w, xs)[0])
    program.predict(np.ones(3))
    assert program.schedule("predict", batch=1000).peak_bytes < 5 * w.value.nbytes


class Stateful(nn.Module):
    def __init__(self, scan):
        al.seed(0)
        self.scan, self.cell = scan, nn.Linear(3, 3).astype(float)
        self.norm, self.drop = nn.BatchNorm1d(3).astype(float), nn.Dropout(0.4)

    def forward(self, xs):
        def advance(h, x):
            al.random.normal(size=2)  # unused, and yet it moves the stream
            return al.tanh(self.norm(self.drop(self.cell(h)) + x)), h

        return al.square(self.scan(advance, al.zeros_like(xs[0]), xs)[1]).mean()


@pytest.mark.parametrize("how", ["eager", "traced", "by hand", "plain"])
def test_dropout_and_running_statistics_act_as_in_a_python_loop(how):
    def history(model, how):
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        if how == "traced":
            program = al.compile(model, optimizer=optimizer)
        elif how != "eager":
            graph = al.Graph(loss=model(al.input("xs", ("time", None, 3), float)))
            program = graph.compile(optimizer, optimize=how == "by hand")
        for _ in range(2):
            if how == "eager":
                optimizer.zero_grad(), model(al.tensor(XS)).backward(), optimizer.step()
            else:
                program.step(XS)
        loss = model.eval()(al.tensor(XS)).item() if how == "eager" else program.loss(XS)
        return [*model.state_dict().values(), loss, al.random.normal().item()]

    for pair in zip(history(Stateful(al.scan), how), history(Stateful(python_scan), "eager")):
        close(*pair)


def test_a_module_inside_a_scan_is_watched():
    drop = nn.Dropout(0.0)
    x = al.input("x", (None, 50))
    program = al.Graph(
        loss=al.scan(lambda _, row: (None, drop(row)), None, x)[1].sum() * al.parameter(1.0)
    ).compile()
    assert program.backward(np.ones((2, 50))) == 100
    drop.p = 0.5
    with pytest.raises(al.GraphError, match="has changed"):
        program.backward(np.ones((2, 50)))
    scale = 2.0
    traced = al.compile(lambda xs: al.scan(lambda c, x: (c + scale * x, None), 0.0, xs)[0])
    assert traced.predict([1.0, 2.0]) == 6
    scale = 3.0
    assert traced.predict([1.0, 2.0]) == 9


@pytest.mark.parametrize(
    "transform",
    [lambda f: al.scan(lambda _, x: (None, f(x)), None, H), lambda f: al.vmap(f)(H)],
)
def test_assigning_a_traced_tensor_to_a_module_raises_and_keeps_its_state(transform):
    model = nn.Identity()
    model.total = al.tensor(np.zeros(3))

    def add(x):
        model.total = model.total + x
        return x

    with pytest.raises(al.GraphError, match="total cannot be assigned here"):
        transform(add)
    assert model.total.tolist() == [0, 0, 0]


def test_a_failed_step_names_the_loop_and_changes_nothing():
    table = nn.Embedding(4, 2)

    def loss(tokens):
        return al.scan(lambda h, token: (h + table(token + h.argmax()), None), np.zeros(2), tokens)[
            0
        ].sum()

    program, before = al.compile(loss, optimizer=optim.SGD(table.parameters())), table.state_dict()
    with pytest.raises(ValueError, match=r"token \d is not.*forward step \d+ \(scan"):
        program.step([0, 7])
    assert same_state(table.state_dict(), before)


def test_a_trace_holds_every_iteration():
    w = al.parameter(2.0, "w")
    loss = al.scan(lambda c, x: ((c * w).named("scaled") + x, None), 1.0, [10.0, 20.0])[0]
    for trace in (al.trace(loss), al.Graph(loss=loss).compile().trace()):
        forward, _ = (step.number for step in trace.schedule if step.op == "scan")
        assert [trace.iteration(forward, row).values["scaled"] for row in (0, 1)] == [2, 24]
        assert trace.gradients[w] == 14


def test_graphs_and_tensors_with_a_scan_can_be_copied():
    graph = recurrent()[2]
    for twin in (pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph)):
        close(twin.compile().backward(XS), graph.compile().loss(XS))
    w = al.parameter(W)
    copied_w, copied = pickle.loads(
        pickle.dumps((w, original := gated(al.scan, w, al.tensor(H), XS)))
    )
    close(al.gradients(copied, copied_w).value, al.gradients(original, w).value)


def escaping():
    kept = []
    al.scan(lambda c, x: (kept.append(c + x) or c, None), 0.0, [1.0])
    return al.Graph(kept[0])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: al.scan(lambda c, x: c + x, 0.0, [1.0]), r"pair \(carry, y\)"),
        (lambda: al.scan(lambda c, x: (c + x, x), 0.0, XS), r"starts as float64 of shape \(\)"),
        (lambda: al.scan(lambda c, x: ((c, c), x), 0.0, XS), "same form"),
        (lambda: al.scan(lambda c, x: (c, x), 0.0, (XS, XS[1:])), r"\[5, 4\]"),
        (lambda: al.scan(lambda c, x: (c, x), 0.0, 3.0), "scalar has none"),
        (lambda: al.scan(lambda c, x: (c, x), 0.0, None), "length="),
        (lambda: al.scan(lambda c, x: (c, x), 0.0, None, length=-1), "number of iterations"),
        (lambda: al.scan(lambda c, x: (None, None), None, XS), "no tensor"),
        (lambda: al.scan(lambda c, x: (c + float(x), x), 0.0, [1.0]), "while scan traces"),
        (lambda: al.scan(lambda c, x: (c + RANDOM.random(), x), 0.0, [1.0]), "al.random"),
        (escaping, "Return it"),
        (lambda: al.scan(lambda c, x: (x, c), 300, np.int8([1])), "starts as int64"),
        (lambda: al.scan(lambda c, x: (c, x), 0.0, [1.0], 3), "True or False"),
        (lambda: al.scan(lambda c, x: (c, x), 0.0, length=np.int64(-1)), "number of iterations"),
        (lambda: al.scan(lambda c, x: (c + x, x), H, list(XS)), "al.stack.*tuple"),
        (lambda: al.scan(lambda c, x: ({"b": c}, x), {"a": 0.0}, XS), r"\['a'\] and .*\['b'\]"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_body_calls_things_by_their_names_outside_it():
    w = al.parameter(2.0, "w")
    trace = al.trace(al.scan(lambda h, x: (h * w + x, None), w, [1.0, 2.0])[0])
    forward, backward = (trace.schedule.body(s.number) for s in trace.schedule if s.op == "scan")
    assert [x.name for x in forward[0].inputs] == ["carry", "w"]
    assert {x.name for x in backward.sources} >= {"d_carry", "total", "w"}


def test_a_profile_counts_a_loops_body_once_for_each_row(monkeypatch):
    monkeypatch.setattr("timeit.repeat", lambda *_, **__: [1.0])
    trace = al.trace(al.scan(lambda h, x: (al.sin(h * x), None), al.parameter(1.0), XS[:, 0, 0])[0])
    assert trace.profile().seconds[trace.schedule[0]] == 2 * 5


def test_a_carry_takes_the_dtype_of_a_number_that_is_returned():
    last, earlier = al.scan(lambda c, x: (0.5, c), 0, np.ones(3))
    assert (last.item(), earlier.tolist()) == (0.5, [0, 0.5, 0.5])
    assert al.scan(lambda c, x: (c + x, None), False, [2, 3])[0].item() == 5
    assert al.scan(lambda c, x: (0.5, None), np.float32(0), [1])[0].dtype == np.float32


def test_a_carry_that_is_a_list_of_numbers_may_be_returned_as_a_list():
    last, _ = al.scan(lambda c, _: ([c[1], c[0] + c[1]], None), [0.0, 1.0], length=10)
    assert last.tolist() == [55, 89]


@pytest.mark.parametrize("length", [10**9, 10**9 + 1])
def test_carries_that_trade_places_are_followed_at_once_for_any_length(length):
    trained, fixed = al.parameter(1.0) * al.input("x", ()), al.input("z", (), float)
    last, _ = al.scan(lambda c, _: (c[::-1], None), (trained, fixed), length=length)
    assert [x.requires_grad for x in last] == [length % 2 == 0, length % 2 == 1]


def accumulating(xs):
    total = 0.0

    def add(_, x):
        nonlocal total
        total = total + x
        return None, total

    return al.scan(add, None, xs)[1]


def counting(xs):
    calls = 0

    def add(total, x):
        nonlocal calls
        calls += 1
        return total + x, None

    return al.scan(add, 0.0, xs)[0] / calls


def drawing(xs):
    return al.scan(lambda _, x: (None, x + np.random.randn()), None, xs)[1]


@pytest.mark.parametrize("model", [accumulating, counting, drawing])
@pytest.mark.parametrize(
    "run",
    [
        lambda f, x: f(al.tensor(x)),
        lambda f, x: al.compile(f).predict(x),
        lambda f, x: al.checkpoint(f)(x),
        lambda f, x: al.vmap(f)(x[None]),
    ],
)
def test_python_that_would_differ_from_row_to_row_is_refused_wherever_the_loop_is(run, model):
    with pytest.raises(al.GraphError, match=r"changes (total|calls)|draws from np.random"):
        run(model, np.ones(3))


def test_a_refused_function_leaves_no_tensor_changed_and_a_cache_is_allowed():
    seen, count, cache = [], al.tensor(0), {}

    def tally(c, x):
        count.value = count.value + 1
        return c + x, None

    def decay(c, x):
        w.value = w.value / 2
        return c + w * x, None

    w, items = al.parameter(1.0), iter([1.0, 1.0, 5.0])
    refused = [tally, decay, lambda c, x: (seen.append(x) or c, None)]
    refused += [lambda c, x: (c + next(items), None)]
    refused += [lambda c, x: (c if np.random.rand() < 1 else x, None)]
    for body in refused:
        with pytest.raises(
            al.GraphError, match=r"changes (constant|seen|param)|from (items|np.random)"
        ):
            al.scan(body, 0.0, [1.0, 2.0])
    assert (seen, count.item(), w.item(), len([*items])) == ([], 0, 1, 3)
    total, _ = al.scan(lambda c, x: (c + cache.setdefault("k", 2.0) * x, None), 0.0, [1.0, 2.0])
    assert total.item() == 6


def checkpointed_scan(f, init, xs):
    return al.scan(al.checkpoint(f), init, xs)


TABLE, TOKENS = RANDOM.normal(size=(200, 3)), RANDOM.integers(200, size=(5, 2))
LOOKUPS = [
    lambda table, i: al.embedding(i, table),
    lambda table, i: table[i[0]] + table[i] * table.mean(),
    lambda table, i: table.T[:, i].T + table[i[:, None], [2, 0, 0]],
    lambda table, i: table[None, :, None][0, i, 0] + table[i, 1:2] + table[[0, 0]],
    lambda table, i: al.scan(lambda c, j: (al.sin(c + table[j]), c), table[0], i)[1],
    lambda table, i: al.cond(i[0] > 99, lambda: table[i], lambda: 2 * table[199 - i] + table.max()),
    lambda table, i: table[7] + table[3:5] + table.reshape(3, 200)[:, i].T,
]


@every_mode
@pytest.mark.parametrize("lookup", LOOKUPS)
@pytest.mark.parametrize("scan", [al.scan, checkpointed_scan])
def test_lookups_in_a_loop_differentiate_twice(mode, lookup, scan):
    def penalty(scan, table):
        h, _ = scan(lambda h, i: (al.tanh(h + lookup(table, i)), None), al.tensor(H), TOKENS)
        return h.sum() + al.sin(al.gradients(h.sum(), table)).sum()

    value, (gradient,) = value_and_gradients(mode, lambda x: penalty(scan, x), TABLE)
    expected = value_and_gradients("eager", lambda x: penalty(python_scan, x), TABLE)
    close(value, expected[0]), close(gradient, expected[1][0])


@pytest.mark.parametrize(
    "lookup",
    [
        lambda table, i: table[i] + table[0],
        lambda table, i: table.T[:, i],
        lambda table, i: al.cond(i > 5, lambda: table[i], lambda: table[i + 1]),
    ],
)
@pytest.mark.parametrize("scan", [al.scan, checkpointed_scan])
def test_an_iteration_does_no_work_on_the_whole_of_a_table_that_it_looks_up(lookup, scan):
    table, tokens = al.parameter(np.ones((50_000, 4))), al.input("tokens", (200,), int)
    h, _ = scan(lambda h, i: (al.tanh(h + lookup(table, i)), None), np.zeros(4), tokens)
    for optimize in (False, True):
        schedule = al.Graph(loss=h.sum()).compile(optimize=optimize).schedule("backward")
        assert schedule.flops < 5 * table.size  # a pass in each iteration would be 200


def test_work_stays_in_a_loop_where_all_rows_at_once_would_take_much_memory():
    w = al.parameter(np.zeros((64, 5000), np.float32))
    rows = al.input("x", (500, 32, 64)), al.target("y", (500, 32), int)

    def add_loss(total, row):
        return total + al.softmax_cross_entropy(row[0] @ w, row[1]), None

    program = al.Graph(loss=al.scan(al.checkpoint(add_loss), 0.0, rows)[0]).compile()
    one_row = 32 * 5000 * 4
    assert max(program.schedule(kind).peak_bytes for kind in ("loss", "backward")) < 20 * one_row


def test_a_sequence_that_only_sets_the_length_is_still_fed():
    last, _ = al.scan(lambda c, _: (2 * c, None), al.input("c", ()), al.input("x", ("time",)))
    program = al.Graph(last).compile()
    assert [program.predict(c=1.0, x=np.zeros(n)) for n in (5, 3, 4)] == [32, 8, 16]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_nan_is_traced_to_its_row_and_its_step(reverse):
    w = al.parameter(1.0)

    def fails(advance, xs):
        model = lambda xs: al.scan(advance, 1.0, xs, reverse)[0]  # noqa: E731
        with pytest.raises(al.NumericalError) as caught:
            al.compile(model, optimizer=optim.SGD([w])).step(xs)
        return str(caught.value)

    def logarithm(h, x):
        return al.log(h * w + x + al.exp(al.log(x * 0 + 1) - np.inf)), None

    message = fails(al.checkpoint(logarithm), [5.0, 4.0, -9.0, 2.0])
    assert re.search(
        r"(?s)NaN is in forward step \d+\.\d+ \(log\), at row 2.*al\.log\(h.*above 0", message
    )
    message = fails(lambda h, x: (h + al.sqrt(w * x), None), [5.0, 1.0, 0.0, 2.0])
    assert re.search(r"(?s)infinity is in backward.*row 2.*al\.sqrt", message)
    assert w.item() == 1


def test_asking_a_trace_for_what_it_lacks_is_explained():
    trace = al.trace(al.scan(lambda c, x: (c * x, None), al.parameter(1.0), np.ones(3))[0])
    for number, row, cause in [(1, 3, "no row 3"), (99, 0, "from 1 to"), (0, 0, "from 1 to")]:
        with pytest.raises(LookupError, match=cause):
            trace.iteration(number, row)
    trace.profile(1)
    assert repr(pickle.loads(pickle.dumps(trace))) == repr(trace)


def test_an_edit_takes_the_output_of_a_loop_that_is_in_use():
    last, sums = al.scan(lambda c, x: (c + x, c + x), 0.0, al.input("x", (3,)))
    graph = al.Graph(sums)
    graph.set_output(graph.find(sums))
    graph.insert_after(graph.find(sums), "negative")
    assert graph.compile().predict([1, 2, 3]).tolist() == [-1, -3, -6]
    both = al.Graph(sums, loss=last)
    for edit in (both.set_output, both.tensor, lambda id: both.insert_after(id, "negative")):
        with pytest.raises(al.GraphError, match="several outputs"):
            edit(both.find(sums))


@pytest.mark.parametrize("side", ["left", "right"])
def test_summing_products_with_a_shared_weight_does_not_copy_it_for_each_row(side):
    def model(w, xs):
        return al.scan(lambda c, x: (c + (w @ x if side == "left" else x @ w), None), xs[0], xs)[0]

    w, xs = al.parameter(W), RANDOM.normal(size=(5, 3, 3))
    close(al.compile(lambda xs: model(w, xs)).predict(xs), model(w, al.tensor(xs)).value)
    shape = (2000, 300, 1) if side == "left" else (2000, 1, 300)
    graph = al.Graph(model(al.parameter(np.ones((300, 300), "f")), al.input("xs", shape)))
    assert graph.compile().schedule().peak_bytes < 2 * 4 * np.prod(shape)


@pytest.mark.parametrize("scan", [al.scan, python_scan])
def test_the_search_for_a_nan_passes_over_a_mask_and_notices_a_where(scan):
    w = al.parameter(1.0)

    def masked(xs):
        def advance(c, x):
            scores = al.log(np.array([1.0, 0]) * (x > -9)) + w
            return c + al.softmax(scores)[0] + al.sqrt(x * w), None

        return scan(advance, al.tensor(0.0), xs)[0]

    def hidden(xs):
        roots = scan(lambda c, x: (c, al.sqrt(x * w)), al.tensor(0.0), xs)[1]
        return al.where(xs > 0, roots, 0).sum()

    for model, cause in (masked, r"NaN is in.*\(sqrt\)"), (hidden, "al.where computes both"):
        with pytest.raises(al.NumericalError, match=cause):
            al.compile(model, optimizer=optim.SGD([w])).step([1.0, 2.0, -3.0, 4.0])


def test_a_view_of_a_weight_is_not_stacked_for_the_steps_after_the_loop():
    a, xs = al.parameter(np.eye(100)), al.input("xs", (200, 100), float)
    total, _ = al.scan(lambda c, x: (c + al.linalg.solve(a, x), None), np.zeros(100), xs)
    assert al.Graph(loss=total.sum()).compile().schedule("backward").peak_bytes < 80 * xs.size
