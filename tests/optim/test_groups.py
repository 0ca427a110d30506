import copy

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import batch, close, same_state

X, Y = batch()
RULES = [
    (optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
    (optim.RMSprop, {"centered": True, "alpha": 0.5}),
    (optim.Adam, {"betas": (0.5, 0.9), "eps": 0.01}),
    (optim.AdamW, {"weight_decay": 0.0}),
]


def network():
    al.seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)).astype(float)


def grouped(model, kind=optim.SGD, **own):
    groups = [{"params": model[0].parameters(), **own}, {"params": iter(model[2].parameters())}]
    return kind(groups, lr=0.05)


def eager_step(model, *optimizers):
    model.zero_grad()
    al.softmax_cross_entropy(model(X), Y).backward()
    for optimizer in optimizers:
        optimizer.step()


def stepper(model, optimizer, how):
    if how == "eager":
        return lambda: eager_step(model, optimizer)
    program = al.compile(model, al.softmax_cross_entropy, optimizer, optimize=how == "optimized")
    return lambda: program.step(X, Y)


@pytest.mark.parametrize("how", ["eager", "plain", "optimized"])
@pytest.mark.parametrize(("kind", "own"), RULES)
def test_each_group_trains_as_with_an_optimizer_of_its_own(kind, own, how):
    model, twin = network(), network()
    optimizer = grouped(model, kind, lr=lambda step: 0.1 / (1 + step), **own)
    first = kind(twin[0].parameters(), lambda step: 0.1 / (1 + step), **own)
    second, step = kind(twin[2].parameters(), 0.05), stepper(model, optimizer, how)
    for n in range(12):
        if n >= 2:  # settings that change at every step, in a group and in the optimizer
            optimizer.param_groups[0]["weight_decay"] = first.weight_decay = n % 4 / 10
            optimizer.weight_decay = second.weight_decay = n / 100
        if n >= 6:
            optimizer.param_groups[1]["lr"] = second.lr = 1 / n**2
        step()
        eager_step(twin, first, second)
        for ours, expected in zip(model.parameters(), twin.parameters()):
            close(ours.value, expected.value)


def test_setting_every_groups_rate_at_every_step_compiles_once(monkeypatch):
    model, lowered = network(), []
    optimizer = grouped(model, optim.AdamW, weight_decay=0.0)
    program = al.compile(model, al.softmax_cross_entropy, optimizer)
    runner = program._runner
    monkeypatch.setattr(program, "_runner", lambda *args: lowered.append(1) or runner(*args))
    for n in range(1, 10):
        for group in optimizer.param_groups:
            group["lr"] = 0.01 / n
        program.step(X, Y)
    assert len(lowered) == 1


def test_a_plain_optimizer_has_one_group_that_is_its_own_settings():
    optimizer = optim.SGD(network().parameters(), 0.1)
    (group,) = optimizer.param_groups
    assert group["lr"] == 0.1 and len(group["params"]) == 4
    group["lr"] *= 2
    assert optimizer.lr == 0.2


def test_clipping_measures_all_groups_together():
    model, twin = network(), network()
    together, apart = optim.SGD(twin.parameters(), 0.05), grouped(model, lr=0.05)
    together.max_grad_norm = apart.max_grad_norm = 0.01
    stepper(model, apart, "optimized")()
    eager_step(twin, together)
    close(model[0].weight.value, twin[0].weight.value)


@pytest.mark.parametrize("how", ["eager", "optimized"])
def test_a_group_that_is_added_later_trains_from_then_on(how):
    model = network()
    optimizer, before = optim.Adam(model[2].parameters()), model[0].bias.value
    step = stepper(model, optimizer, how)
    step()
    assert (model[0].bias.value == before).all()
    optimizer.add_param_group({"params": model[0].bias, "lr": 0.5})
    step()
    close(abs(model[0].bias.value - before), np.full(5, 0.5), 1e-4)


def test_groups_survive_a_checkpoint_and_a_copy(tmp_path):
    model, fresh = network(), network()
    optimizer, resumed = grouped(model, momentum=0.9, lr=0.2), grouped(fresh, weight_decay=0.5)
    eager_step(model, optimizer)
    al.save(tmp_path / "run", model, optimizer)
    al.load(tmp_path / "run", fresh, resumed)
    copied = copy.deepcopy((model, optimizer))
    for pair in (model, optimizer), (fresh, resumed), copied:
        eager_step(*pair)
    assert same_state(model.state_dict(), fresh.state_dict())
    assert same_state(model.state_dict(), copied[0].state_dict())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda m: optim.SGD(m.parameters()), "2 parameter group"),
        (lambda m: grouped(m[::-1]), "holds other weights"),
        (lambda m: grouped(m, lr=lambda step: 1), "lr of group 0 was a value"),
    ],
)
def test_a_checkpoint_with_other_groups_is_refused(tmp_path, make, cause):
    model, fresh = network(), network()
    eager_step(model, optimizer := grouped(model, lr=0.2))
    al.save(tmp_path / "run", model, optimizer)
    with pytest.raises(al.GraphError, match=cause):
        al.load(tmp_path / "run", fresh, make(fresh))
    assert same_state(fresh.state_dict(), network().state_dict())


class Counting(optim.Optimizer):
    count = 0

    def update(self, weight, grad, state, lr):
        self.count += 1
        return weight - lr * grad / self.count, state


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: grouped(m, weigth_decay=0.1), "no setting 'weigth_decay'"),
        (lambda m: grouped(m, lr=-1), "not negative"),
        (lambda m: grouped(m, optim.Adam, betas=(0.9, 1)), "betas"),
        (lambda m: grouped(m, max_grad_norm=1), "all groups together"),
        (lambda m: optim.SGD([{"lr": 1}]), '"params"'),
        (lambda m: optim.SGD([{"params": m[0].bias}, m[2].bias]), "not a mix"),
        (lambda m: optim.SGD([{"params": m[0].bias}, {"params": m.parameters()}]), "in two"),
        (lambda m: eager_step(m, grouped(m, Counting, lr=1)), "in a slot"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(network())


def test_a_loose_load_skips_and_names_what_only_one_side_has(tmp_path):
    trained, model = network(), nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 9)).astype(float)
    head = model[1].weight.value
    al.save(tmp_path / "run", trained)
    for load in (
        lambda: model.load_state_dict(trained.state_dict(), strict=False),
        lambda: al.load(tmp_path / "run", model, strict=False),
    ):
        nn.init.zeros(model[0].weight)
        missing, unexpected = load()
        assert (missing, sorted(unexpected)) == (["1.weight", "1.bias"], ["2.bias", "2.weight"])
        assert (model[0].weight.value == trained[0].weight.value).all()
        assert (model[1].weight.value == head).all()
    with pytest.raises(al.ShapeError, match=r"0\.bias has shape"):
        model.load_state_dict({"0.bias": [1.0]}, strict=False)
