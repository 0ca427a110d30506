"""State dicts go to and from PyTorch."""

import numpy as np
import pytest
import safetensors.torch
import torch

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import close

IMAGES = np.random.default_rng(0).normal(size=(5, 1, 6, 6)).astype(np.float32)
TOKENS = np.array([[0, 3, 4]])


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.safetensors"


def conv_net(nn):
    features = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), nn.LayerNorm(8), nn.Linear(8, 3))


def tied(nn):
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
    model[1].weight = model[0].weight
    return model


def agree(ours, theirs, data):
    close(ours.eval()(data).value, theirs.eval()(torch.tensor(data)).detach(), 1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_a_pytorch_state_dict_loads(path, dtype):
    ours, theirs = conv_net(nn), conv_net(torch.nn)
    theirs(torch.tensor(IMAGES) + 1)
    safetensors.torch.save_file(theirs.to(dtype).state_dict(), path, {"format": "pt"})
    al.load(path, ours)
    agree(ours, theirs.float(), IMAGES)
    assert ours[0].weight.dtype == np.float32
    assert ours[1].num_batches_tracked.value.tolist() == 1


def test_ours_loads_into_pytorch(path):
    ours, theirs = conv_net(nn), conv_net(torch.nn)
    ours(IMAGES + 1)
    al.save(path, ours)
    state = safetensors.torch.load_file(path)
    theirs.load_state_dict(state, strict=True)
    agree(ours, theirs, IMAGES)
    assert state["1.num_batches_tracked"].tolist() == 1


def test_the_weights_of_a_training_checkpoint_load_into_pytorch(path):
    ours, theirs = conv_net(nn), conv_net(torch.nn)
    al.save(path, ours, optim.Adam(ours.parameters()))
    missing, unexpected = theirs.load_state_dict(safetensors.torch.load_file(path), strict=False)
    assert not missing and all(name.startswith("optimizer/") for name in unexpected)
    agree(ours, theirs, IMAGES)


def test_tied_weights_go_both_ways(path):
    ours, theirs = tied(nn), tied(torch.nn)
    safetensors.torch.save_model(theirs, path)  # which keeps one name of the two
    al.load(path, ours)
    agree(ours, theirs, TOKENS)
    al.save(path, ours := tied(nn))
    theirs.load_state_dict(safetensors.torch.load_file(path), strict=True)
    agree(ours, theirs, TOKENS)


def test_a_file_of_torch_save_is_refused_with_the_way_out(path):
    torch.save(conv_net(torch.nn).state_dict(), path)
    with pytest.raises(ValueError, match=r"safetensors\.torch\.save_model"):
        al.load(path, conv_net(nn))
