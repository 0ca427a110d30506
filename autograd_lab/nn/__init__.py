"""Layers, with PyTorch's names, defaults, weight layouts and state names."""

from autograd_lab.nn import init
from autograd_lab.nn.activations import (
    GELU,
    Identity,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    Softmax,
    Softplus,
    Tanh,
)
from autograd_lab.nn.images import AvgPool2d, Conv2d, MaxPool2d
from autograd_lab.nn.layers import Dropout, Embedding, Flatten, Linear, Sequential
from autograd_lab.nn.module import Module
from autograd_lab.nn.normalization import BatchNorm1d, BatchNorm2d, LayerNorm
from autograd_lab.nn.sparse import SparseLinear, prune

# fmt: off
__all__ = [
    "GELU", "AvgPool2d", "BatchNorm1d", "BatchNorm2d", "Conv2d", "Dropout", "Embedding", "Flatten",
    "Identity", "LayerNorm", "LeakyReLU", "Linear", "LogSoftmax", "MaxPool2d", "Module", "ReLU",
    "Sequential", "Sigmoid", "Softmax", "Softplus", "SparseLinear", "Tanh", "init", "prune",
]
# fmt: on
