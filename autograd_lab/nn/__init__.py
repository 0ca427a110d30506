"""Layers, with PyTorch's names, defaults, weight layouts and state names."""

from typing import NoReturn

from autograd_lab.core.hints import missing_name
from autograd_lab.nn import functional as functional
from autograd_lab.nn import init
from autograd_lab.nn.activations import (
    ELU,
    GELU,
    Identity,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from autograd_lab.nn.attention import MultiheadAttention, TransformerEncoderLayer
from autograd_lab.nn.cells import GRUCell, LSTMCell, RNNCell
from autograd_lab.nn.images import (
    AdaptiveAvgPool2d,
    AvgPool2d,
    Conv1d,
    Conv2d,
    ConvTranspose2d,
    MaxPool2d,
    Upsample,
)
from autograd_lab.nn.layers import Dropout, Embedding, Flatten, Linear, Sequential
from autograd_lab.nn.module import Module
from autograd_lab.nn.normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm, RMSNorm
from autograd_lab.nn.recurrent import GRU, LSTM, RNN
from autograd_lab.nn.sparse import SparseLinear, prune

# fmt: off
__all__ = [
    "ELU", "GELU", "GRU", "LSTM", "RNN", "AdaptiveAvgPool2d", "AvgPool2d", "BatchNorm1d",
    "BatchNorm2d", "Conv1d", "Conv2d", "ConvTranspose2d", "Dropout", "Embedding", "Flatten",
    "GRUCell", "GroupNorm", "Identity", "LSTMCell", "LayerNorm", "LeakyReLU", "Linear",
    "LogSoftmax", "MaxPool2d", "Module", "MultiheadAttention", "RMSNorm", "RNNCell", "ReLU",
    "Sequential", "SiLU", "Sigmoid", "Softmax", "Softplus", "SparseLinear", "Tanh",
    "TransformerEncoderLayer", "Upsample", "init", "prune",
]
# fmt: on


def __getattr__(name: str) -> NoReturn:
    raise missing_name(__name__, name, "nn")
