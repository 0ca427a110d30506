"""Values and gradients of every public op, on its own samples."""

import functools
import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import autograd_lab as al
from tests.support import SAMPLES, close, varying


def reduction(function):
    def reduce(x, axis=None, keepdims=False, ddof=0):
        extra = {"correction": ddof} if function in (torch.var, torch.std) else {}
        return function(
            x, dim=tuple(range(x.ndim)) if axis is None else axis, keepdim=keepdims, **extra
        )

    return reduce


def over_axes(function):
    def apply(x, axis=-1):
        if isinstance(axis, int):
            return function(x, axis)
        log_p = x - torch.logsumexp(x, axis, keepdim=True)
        return log_p.exp() if function is torch.softmax else log_p

    return apply


def cross_entropy(logits, target, reduction="mean", axis=-1):
    def classes_second(x):
        return x.movedim(axis, min(1, x.ndim - 1))

    target = classes_second(target) if target.ndim == logits.ndim else target
    return F.cross_entropy(classes_second(logits), target, reduction=reduction)


def log_loss(p, target, reduction="mean"):
    rows = target if target.ndim == p.ndim else F.one_hot(target, p.shape[-1])
    losses = -(rows * p.log()).sum(-1)
    return losses if reduction == "none" else getattr(losses, reduction)()


def pad(x, pad_width, constant_values=0):
    widths = np.broadcast_to(pad_width, (x.ndim, 2))[::-1].ravel().tolist()
    return F.pad(x, widths, value=constant_values)


def sparse_linear(x, values, bias, pattern, output_min=-np.inf, output_max=np.inf):
    weight = values.new_zeros(pattern.shape).put(torch.tensor(pattern.positions), values)
    return F.linear(x, weight, bias).clamp(output_min, output_max)


def expand_dims(x, axis):
    return x.reshape(np.expand_dims(np.empty(x.shape), axis).shape)


def bias_along(x, bias, axis=-1):
    return (x.movedim(axis, -1) + bias.reshape(-1)).movedim(-1, axis)


def like_numpy(function):
    """Moves elements as NumPy's function does, for settings that PyTorch's lacks."""

    def apply(x, **settings):
        places = function(np.arange(x.numel()).reshape(x.shape), **settings)
        return x.flatten()[torch.tensor(np.array(places))]

    return apply


def prod(x, axis=None, keepdims=False):
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim
    for each in sorted(map(int, axes), reverse=True):
        x = x.prod(each, keepdims)
    return x


def scatter_add(x, index, source, axis=0):
    if index.ndim == 1 < x.ndim:
        return x.index_add(axis, index, source)
    used = source[tuple(map(slice, index.shape))] if source.ndim else source.expand(index.shape)
    return x.scatter_add(axis, index, used)


def floor_divide(a, b):
    return torch.div(a, b, rounding_mode="floor")


def attention(query, key, value, mask, **settings):
    return F.scaled_dot_product_attention(query, key, value, mask, **settings)


TORCH = {
    "zeros": lambda shape, dtype=None: torch.zeros(shape),
    "ones": lambda shape, dtype=None: torch.ones(shape),
    "full": lambda value, shape: value.expand(shape),
    "eye": lambda shape, k=0, dtype=None: torch.ones(shape).tril(k).triu(k),
    "arange": lambda size: torch.arange(size),
    "round": lambda x, decimals=0: x.double().round(decimals=decimals),
    "floor_divide": floor_divide,
    "split": lambda x, sections, axis=0, part=0: x.tensor_split(sections, axis)[part],
    "flip": like_numpy(np.flip),
    "roll": lambda x, shift, axis=None: x.roll(shift, () if axis is None else axis),
    "tile": lambda x, reps: x.tile(reps),
    "repeat": lambda x, repeats, axis=None: x.repeat_interleave(torch.tensor(repeats), axis),
    "tril": lambda x, k=0: x.tril(k),
    "triu": lambda x, k=0: x.triu(k),
    "take_along_axis": lambda x, i, axis=-1: x.take_along_dim(i % x.shape[axis], axis),
    "scatter_add": scatter_add,
    "prod": prod,
    "cumsum": lambda x, axis=-1: x.cumsum(axis),
    "argmin": lambda x, axis=None, keepdims=False: x.argmin(axis, keepdims),
    "any": reduction(torch.any),
    "all": reduction(torch.all),
    "sort": lambda x, axis=-1: x.sort(axis).values,
    "argsort": lambda x, axis=-1, descending=False: x.argsort(
        dim=axis, descending=descending, stable=True
    ),
    "topk": lambda x, k, axis=-1: x.topk(k, axis).values,
    "einsum": lambda *operands, subscripts: torch.einsum(subscripts, *operands),
    "norm": lambda x, ord=None, axis=None, keepdims=False: torch.linalg.norm(
        x, ord, axis, keepdims
    ),
    "solve": torch.linalg.solve,
    "inv": torch.linalg.inv,
    "slogdet": lambda a: torch.linalg.slogdet(a).logabsdet,
    "cholesky": torch.linalg.cholesky,
    "group_norm": lambda x, w, b, num_groups: F.group_norm(x, num_groups, w, b),
    "rms_norm": lambda x, w, normalized_shape, eps=None: F.rms_norm(
        x, np.atleast_1d(normalized_shape).tolist(), w, eps
    ),
    "scaled_dot_product_attention": attention,
    **{
        name: reduction(getattr(torch, name)) for name in ("sum", "mean", "var", "std", "logsumexp")
    },
    "max": reduction(torch.amax),
    "min": reduction(torch.amin),
    "argmax": lambda x, axis=None, keepdims=False: x.argmax(axis, keepdims),
    "power": torch.pow,
    "equal": torch.eq,
    "softmax": over_axes(torch.softmax),
    "log_softmax": over_axes(torch.log_softmax),
    "reshape": lambda x, shape: x.reshape(shape),
    "broadcast_to": lambda x, shape: x.broadcast_to(shape),
    "transpose": lambda x, axes=None: x.permute(axes or tuple(range(x.ndim))[::-1]),
    "swapaxes": lambda x, axis1, axis2: x.swapaxes(axis1, axis2),
    "squeeze": lambda x, axis=None: x.squeeze() if axis is None else x.squeeze(axis),
    "expand_dims": expand_dims,
    "concatenate": lambda *parts, axis=0: torch.cat(parts, axis),
    "stack": lambda *parts, axis=0: torch.stack(parts, axis),
    "pad": pad,
    "one_hot": lambda labels, num_classes, dtype=None: F.one_hot(labels, num_classes),
    "astype": lambda x, dtype: x.to(getattr(torch, dtype)),
    "stop_gradient": torch.detach,
    "add_bias": bias_along,
    "sparse_linear": sparse_linear,
    "cross_entropy": log_loss,
    "softmax_cross_entropy": cross_entropy,
    "binary_cross_entropy_with_logits": lambda z, t, **settings: F.binary_cross_entropy_with_logits(
        z, t.double(), **settings
    ),
    "layer_norm": lambda x, w, b, normalized_shape: F.layer_norm(
        x, np.atleast_1d(normalized_shape).tolist(), w, b
    ),
}
# A random mask cannot be compared, and control flow is compared with plain Python elsewhere.
CASES = {
    key: (kind, sample)
    for key, (kind, sample) in SAMPLES.items()
    if kind.name in (*al.ops.__all__, *al.linalg.__all__)
    and not (kind.name == "dropout" and sample.attributes["training"])
}


def compare(ours, theirs, arrays, positions):
    leaves = [al.parameter(a) if i in positions else a for i, a in enumerate(arrays)]
    twins = [
        a if a is None else torch.tensor(a, requires_grad=i in positions)
        for i, a in enumerate(arrays)
    ]
    actual, expected = ours(*leaves), theirs(*twins)
    close(actual.value.astype(float), expected.detach().double())
    assert actual.requires_grad == expected.requires_grad
    if actual.requires_grad:
        seed = np.random.default_rng(0).normal(size=actual.shape)
        actual.backward(seed)
        expected.backward(torch.tensor(seed))
        for i in positions:
            close(leaves[i].grad, twins[i].grad)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("kind", "sample"), CASES.values(), ids=CASES.keys())
def test_an_op_matches_pytorch(kind, sample):
    theirs = TORCH.get(kind.name) or getattr(F, kind.name, None) or getattr(torch, kind.name)
    compare(
        kind(**sample.attributes),
        lambda *operands: theirs(*operands, **sample.attributes),
        sample.arrays(),
        varying(kind, sample),
    )


KINKS = np.array([[[[-1.0, 0.0, 0.0, 1.0], [1.0, 0.0, 0.0, 1.0]]]])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (al.relu, F.relu),
        (al.leaky_relu, F.leaky_relu),
        (al.abs, torch.abs),
        (al.elu, F.elu),
        (lambda x: x.prod(-1) + x.prod(), lambda x: x.prod(-1) + x.prod()),
        (lambda x: al.linalg.norm(x, axis=2), lambda x: torch.linalg.norm(x, dim=2)),
        (lambda x: al.huber_loss(x, 0 * KINKS), lambda x: F.huber_loss(x, 0 * x.detach())),
        (lambda x: al.l1_loss(x, 0 * KINKS), lambda x: F.l1_loss(x, 0 * x.detach())),
        (al.softplus, F.softplus),
        (lambda x: al.clip(x, 0, 1), lambda x: x.clamp(0, 1)),
        (lambda x: al.maximum(x, -x), lambda x: torch.maximum(x, -x)),
        (lambda x: al.minimum(x, 0 * x), lambda x: torch.minimum(x, 0 * x)),
        (lambda x: x.max(-1), lambda x: x.amax(-1)),
        (lambda x: x.min((2, 3)), lambda x: x.amin((2, 3))),
        (lambda x: x.std(2), lambda x: x.std(2, correction=0)),
        (lambda x: al.abs(x) ** (x * 0 + 2), lambda x: x.abs() ** (x * 0 + 2)),
        (lambda x: al.max_pool2d(x, 2, 1), lambda x: F.max_pool2d(x, 2, 1)),
        (
            lambda x: al.binary_cross_entropy_with_logits(x, KINKS > 0),
            lambda x: F.binary_cross_entropy_with_logits(x, torch.tensor(KINKS > 0).double()),
        ),
    ],
)
def test_kinks_and_ties_follow_pytorch(ours, theirs):
    compare(ours, theirs, [KINKS], [0])


def with_settings(function, settings, *operands):
    return function(*operands, *settings)


@pytest.mark.parametrize("seed", range(60))
def test_random_convolutions_and_pools_match_pytorch(seed):
    random = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(random.integers(low, high + 1, 2).tolist())

    groups, size, stride = int(random.integers(1, 3)), pair(2, 3), pair(1, 3)
    x = random.normal(size=(2, 2 * groups, *pair(6, 9)))
    weight, bias = random.normal(size=(3 * groups, 2, *size)), random.normal(size=3 * groups)
    ceil_mode, include = (bool(flag) for flag in random.integers(2, size=2))
    factors = tuple(random.choice([0.3, 0.5, 1.0, 1.1, 1.5, 2.0, 2.1, 3.0], 2).tolist())
    for name, arrays, settings in [
        ("conv2d", [x, weight, bias], (stride, pair(0, 2), pair(1, 2), groups)),
        ("conv1d", [x[:, :, 0], weight[:, :, 0], bias], (stride[0], 1, (2,), groups)),
        (
            "conv_transpose2d",
            [x, weight[: 2 * groups], bias[: 2 * groups]],
            (stride, pair(0, 2), pair(0, 1), groups, 2),
        ),
        ("adaptive_avg_pool2d", [x], (pair(1, 11),)),
        ("interpolate", [x], (pair(1, 30),)),
        ("interpolate", [x], (None, factors)),
        ("interpolate", [x], (pair(1, 20), None, "bilinear", include)),
        ("interpolate", [x], (None, factors, "bilinear", include)),
        ("max_pool2d", [x], (size, stride, pair(0, 1), pair(1, 2), ceil_mode)),
        ("avg_pool2d", [x], (size, stride, pair(0, 1), ceil_mode, include)),
    ]:
        ours, theirs = (
            functools.partial(with_settings, getattr(library, name), settings)
            for library in (al, F)
        )
        compare(ours, theirs, arrays, range(len(arrays)))


@pytest.mark.parametrize(
    ("reduction", "weighted", "ignored", "smoothing", "soft"),
    [
        case
        for case in itertools.product(
            ["mean", "sum", "none"], [0, 1], [None, -100, 2], [0, 0.2], [0, 1]
        )
        if not (case[2] and case[4])
    ],
)
def test_the_options_of_the_class_loss_match_pytorch(reduction, weighted, ignored, smoothing, soft):
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(3, 4, 2)), np.array([[0, 3], [ignored or 0, 1], [2, 1]])
    target = al.softmax(random.normal(size=logits.shape), 1).value if soft else labels
    shared = {"reduction": reduction, "label_smoothing": smoothing}
    compare(
        lambda z, t, w: al.softmax_cross_entropy(
            z, t, axis=1, weight=w, ignore_index=ignored, **shared
        ),
        lambda z, t, w: F.cross_entropy(z, t, w, ignore_index=ignored or -100, **shared),
        [logits, target, random.uniform(1, 2, 4) if weighted else None],
        [0],
    )
