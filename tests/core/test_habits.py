import pickle
import re

import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.core.hints import OURS

X, MODEL = al.parameter([1.0]), nn.Sequential(nn.Linear(1, 1))
OWNERS = {"torch": [al], "both": [al, X], "tensor": [X], "nn": [nn], "F": [nn.functional]}
OWNERS |= {"module": [MODEL], "optim": [optim], "optimizer": [optim.SGD([X])]}


@pytest.mark.parametrize("owner", OWNERS)
def test_every_habit_in_the_table_raises_with_our_spelling(owner):
    for name, ours in OURS[owner].items():
        for thing in OWNERS[owner]:
            with pytest.raises(AttributeError, match=re.escape(ours)):
                getattr(thing, name)


def test_every_name_that_the_table_recommends_exists():
    text = " ".join(ours for rows in OURS.values() for ours in rows.values())
    paths = set(re.findall(r"\b(?:al|nn|optim|x|model)(?:\.\w+)+", text))
    assert len(paths) > 60
    for path in paths:
        eval(path, {"al": al, "nn": nn, "optim": optim, "x": X, "model": MODEL})


def test_the_hints_stay_out_of_the_way():
    class Own(nn.Module):
        def __init__(self, dim, **others):
            self.half, self.apply = dim / 2, al.relu

        def to(self, place):
            return place

    own = Own(dim=4, device="cpu")
    assert (own.half, own.to(1)) == (2, 1) and "half" in dir(own)
    assert "cuda" not in dir(own) and "unsqueeze" not in dir(X) and "reshape" in dir(X)
    assert pickle.loads(pickle.dumps(al.relu)) is al.relu
    with pytest.raises(TypeError, match="unexpected keyword argument 'axes'"):
        al.sum(X, axes=0)
    with pytest.raises(AttributeError, match=r"x\.value"):
        X.data = [2.0]
