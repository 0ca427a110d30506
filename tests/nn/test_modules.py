import copy
import pickle

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import batch, classifier, close, same_state


class Tangle(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.blocks = [nn.Linear(4, 4, bias=False), {"norm": nn.BatchNorm1d(4)}]
        self.tied = self.first
        self.first.parent = self

    def forward(self, x):
        self.hidden = self.blocks[1]["norm"](self.blocks[0](self.first(x)))
        return self.tied(self.hidden)


def test_parameters_are_found_everywhere_and_listed_once():
    model = Tangle()
    with al.no_grad():
        model(batch()[0])  # the activation that it keeps is no part of its state
    assert [name for name, _ in model.named_parameters()] == [
        "first.weight",
        "first.bias",
        "blocks.0.weight",
        "blocks.1.norm.weight",
        "blocks.1.norm.bias",
    ]
    assert {"tied.weight", "blocks.1.norm.running_var"} < set(model.state_dict())
    assert "hidden" not in model.state_dict()
    assert not model.eval().blocks[1]["norm"].training


def test_a_state_loads_whole_or_not_at_all():
    model, other = Tangle(), Tangle()
    before, state = model.state_dict(), other.state_dict()
    for wrong, cause in [
        (state | {"tied.bias": np.zeros(5)}, r"tied.bias has shape \(5,\), not \(4,\)"),
        (state | {"extra": 1}, "extra is unexpected"),
        (dict(list(state.items())[:-1]), "tied.bias is missing"),
        (state | {"tied.bias": ["a"] * 4}, "text"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.load_state_dict(wrong)
        assert same_state(model.state_dict(), before)
    model.load_state_dict(state)
    assert same_state(model.state_dict(), state)


def test_a_layer_casts_its_input_to_its_own_dtype():
    layer = nn.Linear(2, 2)
    assert layer([[1, 2]]).dtype == layer(np.ones((1, 2))).dtype == np.float32
    assert layer.astype(np.float64)(np.ones((1, 2), np.float32)).dtype == np.float64


def test_a_slice_shares_its_layers():
    model = nn.Sequential(nn.Linear(2, 3), al.relu, nn.Linear(3, 1))
    assert model[:2][0] is model[0] and model[:2]([[1, 2]]).shape == (1, 3) and len(model) == 3


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nn.Linear(0, 3), "in_features"),
        (lambda: nn.Linear(2.5, 3), "in_features"),
        (lambda: nn.Sequential(nn.ReLU), r"ReLU\(\)"),
        (lambda: nn.Sequential([nn.ReLU()]), r"\*layers"),
        (lambda: nn.Dropout(50), "probability"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "groups"),
        (lambda: nn.Conv2d(1, 4, 3)(np.ones((5, 784))), "Reshape"),
        (lambda: nn.Conv2d(1, 4, 3)(np.ones((5, 8, 8, 1))), "Channels come before"),
        (lambda: nn.MaxPool2d(3)(np.ones((1, 1, 2, 2))), "does not fit"),
        (lambda: nn.Embedding(3, 2)([3]), "token 3"),
        (lambda: nn.Embedding(3, 2)([0.5]), "integer"),
        (lambda: nn.BatchNorm1d(3)(np.ones((1, 3))), "more than one"),
        (lambda: nn.BatchNorm2d(3)(np.ones((2, 3))), "4 axes"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 2))), r"end in \(3,\)"),
    ],
)
def test_misuse_is_a_clear_error(make, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        make()


@pytest.mark.parametrize(
    ("fill", "std"),
    [
        (nn.init.xavier_normal, (2 / 500) ** 0.5),
        (nn.init.xavier_uniform_, (2 / 500) ** 0.5),
        (nn.init.kaiming_normal_, 0.1),
        (nn.init.kaiming_uniform, 0.1),
    ],
)
def test_initialisers_have_their_variance(fill, std):
    weight = fill(nn.Linear(200, 300).weight)
    assert weight.dtype == np.float32 and weight.value.std() == pytest.approx(std, rel=0.02)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_of_a_model_in_training_is_current_and_separate(clone):
    model, (X, y) = Tangle(), batch()
    program = classifier(model, 4, optim.Adam(model.parameters()))
    program.step(X, y)
    other, state = clone(model), model.state_dict()
    program.step(X, y)
    assert same_state(other.state_dict(), state) and other.tied is other.first
    model.load_state_dict(state)
    close(other(X).value, model(X).value)
