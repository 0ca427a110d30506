"""The ops, a file per family. `__all__` is the list of public ones."""

from autograd_lab.ops.activations import gelu, leaky_relu, relu, sigmoid, softplus, tanh
from autograd_lab.ops.arithmetic import add, divide, multiply, negative, power, square, subtract
from autograd_lab.ops.branching import cond, merge, switch
from autograd_lab.ops.comparisons import (
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    not_equal,
)
from autograd_lab.ops.convolution import avg_pool2d, conv2d, max_pool2d
from autograd_lab.ops.creation import astype, one_hot, ones_like, zeros_like
from autograd_lab.ops.dropping import dropout
from autograd_lab.ops.elementary import cos, exp, log, log1p, sin, sqrt
from autograd_lab.ops.joining import concatenate, pad, stack
from autograd_lab.ops.linear_algebra import add_bias, embedding, linear, matmul
from autograd_lab.ops.losses import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    mse_loss,
    softmax_cross_entropy,
)
from autograd_lab.ops.normalization import batch_norm, layer_norm
from autograd_lab.ops.probabilities import log_softmax, logsumexp, softmax
from autograd_lab.ops.reductions import argmax, max, mean, min, std, sum, var
from autograd_lab.ops.selection import abs, clip, maximum, minimum, where
from autograd_lab.ops.shapes import (
    broadcast_to,
    expand_dims,
    reshape,
    squeeze,
    stop_gradient,
    swapaxes,
    transpose,
)
from autograd_lab.ops.sparse import sparse_linear

# fmt: off
__all__ = [
    "abs", "add", "add_bias", "argmax", "astype", "avg_pool2d", "batch_norm",
    "binary_cross_entropy_with_logits", "broadcast_to", "clip", "concatenate", "cond", "conv2d",
    "cos", "cross_entropy", "divide", "dropout", "embedding", "equal", "exp", "expand_dims",
    "gelu", "greater", "greater_equal", "layer_norm", "leaky_relu", "less", "less_equal",
    "linear", "log", "log1p", "log_softmax", "logical_and", "logical_not", "logical_or",
    "logsumexp", "matmul", "max", "max_pool2d", "maximum", "mean", "merge", "min", "minimum",
    "mse_loss", "multiply", "negative", "not_equal", "one_hot", "ones_like", "pad", "power",
    "relu", "reshape", "sigmoid", "sin", "softmax", "softmax_cross_entropy", "softplus",
    "sparse_linear", "sqrt", "square", "squeeze", "stack", "std", "stop_gradient", "subtract",
    "sum", "swapaxes", "switch", "tanh", "transpose", "var", "where", "zeros_like",
]
# fmt: on
