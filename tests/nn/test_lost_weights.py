"""Ways in which a weight could drop out of training, or out of a checkpoint."""

import copy
from collections import UserList
from types import SimpleNamespace

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn
from tests.support import close, same_state


@pytest.mark.parametrize(
    "new",
    [lambda w: w - 0.1, lambda w: w.detach(), lambda w: w.value, lambda w: al.tensor(w.value)],
)
def test_only_a_parameter_takes_a_parameters_place(new):
    layer = nn.Linear(2, 1)
    weight = layer.weight
    with pytest.raises(al.GraphError, match=r"\.weight\.value = "):
        layer.weight = new(weight)
    assert layer.weight is weight


def test_a_weight_in_a_list_that_is_updated_by_hand_is_not_dropped():
    class Net(nn.Module):
        def __init__(self):
            self.weights = [al.parameter(1.0)]

        def forward(self, x):
            return self.weights[0] * x

    model = Net()
    model(2.0).backward()
    model.weights[0] = model.weights[0] - 0.1 * model.weights[0].grad
    with pytest.raises(al.GraphError, match=r"weights\.0 was a parameter"):
        model.state_dict()
    model.weights[0] = al.parameter(model.weights[0].value)
    assert model.state_dict() == {"weights.0": 0.8}


def test_a_second_name_for_a_parameter_may_hold_other_things():
    class Recurrent(nn.Module):
        def __init__(self):
            self.h0 = al.parameter(0.0)
            self.h, self.hs = self.h0, [self.h0]

        def forward(self, x):
            self.x, self.h, self.hs[0] = x, self.h + x, self.hs[0] + x
            return self.h

    model, given = Recurrent(), al.parameter(5.0)
    assert [model(x).item() for x in (given, al.tensor(1.0), 2.0)] == [5, 6, 8]
    assert model.state_dict() == {"h0": 0} and given.item() == 5


def test_state_that_carries_history_is_saved_and_still_passes_its_gradient():
    class Summing(nn.Module):
        def __init__(self):
            self.w, self.total = al.parameter(2.0), al.tensor(0.0)

        def forward(self, x):
            self.total = self.total + self.w * x
            return self.total

    model = Summing()
    model(1.0)
    assert model.state_dict() == {"w": 2, "total": 2} and len(model.parameters()) == 1
    model(10.0).backward()
    assert model.w.grad == 11


def holding(**attributes):
    model = nn.Linear(2, 2)
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


HIDDEN = {
    "block": lambda block: nn.Sequential(nn.Linear(2, 2), lambda h: h + block(h)),
    "extras": lambda block: holding(extras={block}),
    r"parts\.inner": lambda block: holding(parts=SimpleNamespace(inner=block)),
    "wrapped": lambda block: holding(wrapped=UserList([block])),
    "shared": lambda block: type("Net", (nn.Linear,), {"shared": block})(2, 2),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_layer_that_would_be_neither_trained_nor_saved_is_named(name, tmp_path):
    model = HIDDEN[name](block := nn.Linear(2, 2))
    for use in (model.parameters, model.state_dict, lambda: al.save(tmp_path / "file", model)):
        with pytest.raises(al.GraphError, match=f"{name}.*neither trained nor saved"):
            use()
    assert "parameter" in model._repr_mimebundle_()["text/html"]
    model.block = block
    assert len(model.parameters()) == 4


def test_a_frozen_layer_outside_the_model_is_no_loss():
    teacher = nn.Linear(2, 2)
    for weight in teacher.parameters():
        weight.requires_grad = False
    assert len(HIDDEN["block"](teacher).parameters()) == 2


def test_a_layer_may_point_to_an_owner_that_holds_other_layers():
    agent = SimpleNamespace(critic=nn.Linear(2, 2))
    agent.actor = holding(agent=agent)
    assert len(agent.actor.parameters()) == 2


def test_a_parameter_that_was_scaled_after_it_was_made_is_named():
    with pytest.raises(al.GraphError, match=r"behind self\.extra"):
        holding(extra=0.01 * al.parameter(np.ones(2))).parameters()


def test_requires_grad_on_a_module_names_our_spelling():
    with pytest.raises(AttributeError, match=r"requires_grad_\(False\)"):
        nn.Linear(2, 2).requires_grad = False


def test_a_graphs_modules_do_not_swap_when_they_are_made_in_another_order(tmp_path):
    def graph_of(a, b):
        return al.Graph(b(al.tanh(a(al.input("x", (None, 2))))))

    first = graph_of(a := nn.Linear(2, 2), b := nn.Linear(2, 2))
    al.save(tmp_path / "file", first)
    b, a = copy.deepcopy(b), copy.deepcopy(a)
    al.load(tmp_path / "file", second := graph_of(a, b))
    close(second.compile().predict([[1, 2]]), first.compile().predict([[1, 2]]), 0)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_batch_that_is_not_finite_leaves_batch_norms_statistics(bad):
    norm = nn.BatchNorm1d(2)
    before = norm.state_dict()
    norm([[1, 2], [3, bad]])
    assert same_state(norm.state_dict(), before)
