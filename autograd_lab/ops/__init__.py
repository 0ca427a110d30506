"""The ops, a file per family. `__all__` is the list of public ones."""

from autograd_lab.core.hints import OURS, add_hints
from autograd_lab.core.notation import Notation
from autograd_lab.ops.activations import elu, gelu, leaky_relu, relu, sigmoid, silu, softplus, tanh
from autograd_lab.ops.arithmetic import add, divide, multiply, negative, power, square, subtract
from autograd_lab.ops.attention import scaled_dot_product_attention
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
from autograd_lab.ops.contraction import einsum
from autograd_lab.ops.convolution import avg_pool2d, conv2d, max_pool2d
from autograd_lab.ops.creation import astype, one_hot, ones_like, zeros_like
from autograd_lab.ops.dropping import dropout
from autograd_lab.ops.elementary import cos, exp, expm1, log, log1p, sin, sqrt
from autograd_lab.ops.filling import arange, eye, full, ones, zeros
from autograd_lab.ops.gathering import argsort, scatter_add, sort, take_along_axis, topk
from autograd_lab.ops.joining import concatenate, pad, stack
from autograd_lab.ops.linear_algebra import add_bias, embedding, linear, matmul
from autograd_lab.ops.losses import cross_entropy, softmax_cross_entropy
from autograd_lab.ops.normalization import batch_norm, group_norm, layer_norm, rms_norm
from autograd_lab.ops.other_convolutions import conv1d, conv_transpose2d
from autograd_lab.ops.pair_losses import (
    binary_cross_entropy_with_logits,
    huber_loss,
    l1_loss,
    mse_loss,
)
from autograd_lab.ops.probabilities import log_softmax, logsumexp, softmax
from autograd_lab.ops.rearranging import flip, repeat, roll, split, tile, tril, triu
from autograd_lab.ops.reductions import all, any, argmax, argmin, max, mean, min, std, sum, var
from autograd_lab.ops.resampling import adaptive_avg_pool2d, interpolate
from autograd_lab.ops.rounding import floor, floor_divide, remainder, round, sign
from autograd_lab.ops.running import cumsum, prod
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
    "abs", "adaptive_avg_pool2d", "add", "add_bias", "all", "any", "arange", "argmax", "argmin",
    "argsort", "astype", "avg_pool2d", "batch_norm", "binary_cross_entropy_with_logits",
    "broadcast_to", "clip", "concatenate", "cond", "conv1d", "conv2d", "conv_transpose2d", "cos",
    "cross_entropy", "cumsum", "divide", "dropout", "einsum", "elu", "embedding", "equal", "exp",
    "expand_dims", "expm1", "eye", "flip", "floor", "floor_divide", "full", "gelu", "greater",
    "greater_equal", "group_norm", "huber_loss", "interpolate", "l1_loss", "layer_norm",
    "leaky_relu", "less", "less_equal", "linear", "log", "log1p", "log_softmax", "logical_and",
    "logical_not", "logical_or", "logsumexp", "matmul", "max", "max_pool2d", "maximum", "mean",
    "merge", "min", "minimum", "mse_loss", "multiply", "negative", "not_equal", "one_hot", "ones",
    "ones_like", "pad", "power", "prod", "relu", "remainder", "repeat", "reshape", "rms_norm",
    "roll", "round", "scaled_dot_product_attention", "scatter_add", "sigmoid", "sign", "silu",
    "sin", "softmax", "softmax_cross_entropy", "softplus", "sort", "sparse_linear", "split", "sqrt",
    "square", "squeeze", "stack", "std", "stop_gradient", "subtract", "sum", "swapaxes", "switch",
    "take_along_axis", "tanh", "tile", "topk", "transpose", "tril", "triu", "var", "where", "zeros",
    "zeros_like",
]
# fmt: on

# Only some ops are methods too. For the others, say where they are.
add_hints(
    Notation, {name: f"`al.{name}(x, ...)`" for name in __all__ if name not in OURS["tensor"]}
)
