import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.checkers import Mistake


@pytest.mark.parametrize("constant", ["mean and variance", "variance"])
def test_constant_statistics_are_named_in_a_batch_norm_built_from_primitives(constant):
    x = al.parameter(np.random.default_rng(0).normal(size=(6, 3)))
    centred = x - x.mean(0)
    spread = al.sqrt((centred**2).mean(0) + 1e-5)
    normal = centred / spread
    loss = al.sin(normal).mean()
    loss.backward()
    guess = normal.grad / spread.value
    if constant == "variance":
        guess -= guess.mean(0)
    assert al.check_gradient(x, guess).mistakes == (Mistake.DIAGONAL,)
    assert not al.check_gradient(x, np.cos(guess)).mistakes


def test_a_tiny_constant_factor_is_not_dressed_up_as_other_mistakes():
    almost = al.custom_op(lambda a: a * a, lambda grad, output, a: grad * 2.001 * a)
    assert al.gradcheck(almost, [1.0, 2.0, 3.0]).mistakes == (Mistake.FACTOR,)


def convolution_backward(grad, x, weight, assigns=None, windows=slice(None)):
    """Lesson 11's loop. `assigns` names the gradient that gets = in place of +=."""
    d_x, d_weight, size = np.zeros_like(x), np.zeros_like(weight), weight.shape[-1]
    for i, j in list(np.ndindex(grad.shape[2:]))[windows]:
        window = np.s_[:, :, i : i + size, j : j + size]
        d_x[window] *= assigns != "x"
        d_x[window] += np.einsum("nf,fcuv->ncuv", grad[:, :, i, j], weight)
        d_weight *= assigns != "weight"
        d_weight += np.einsum("nf,ncuv->fcuv", grad[:, :, i, j], x[window])
    return d_x, d_weight


def convolution_reports(weight, name, **slip):
    """What both checkers say of a convolution's rule."""
    random = np.random.default_rng(0)
    x = random.normal(size=(2, weight.shape[1], 5, 6))
    op = al.custom_op(
        lambda x, weight: al.conv2d(x, weight).value,
        lambda grad, output, x, weight: convolution_backward(grad, x, weight, **slip),
    )
    tensors = {"x": al.parameter(x, name="x"), "weight": al.parameter(weight, name="weight")}
    y = al.conv2d(*tensors.values())
    y.backward(grad := random.normal(size=y.shape))
    guesses = dict(zip(tensors, convolution_backward(grad, x, weight, **slip)))
    return al.gradcheck(op, x, weight), al.check_gradient(tensors[name], guesses[name])


FILTERS = np.random.default_rng(1).normal(size=(4, 3, 2, 2))
SOBEL = np.array([[[[1.0, 0, -1], [2, 0, -2], [1, 0, -1]]]])


@pytest.mark.parametrize("name", ["x", "weight"])
@pytest.mark.parametrize("weight", [FILTERS, SOBEL], ids=["several filters", "zeros in the filter"])
def test_overwritten_windows_are_named(weight, name):
    for report in convolution_reports(weight, name, assigns=name):
        assert (report.input, report.mistakes) == (name, (Mistake.OVERWRITE,))


def test_a_forgotten_window_is_not_called_overwritten():
    for report in convolution_reports(FILTERS, "x", windows=slice(-1)):
        assert not report and Mistake.OVERWRITE not in report.mistakes


def test_an_untransposed_upstream_gradient_is_named_though_the_rule_raises():
    x, w, b = (np.random.default_rng(0).normal(size=shape) for shape in [(5, 3), (4, 3), 4])
    linear = al.custom_op(
        lambda x, w, b: x @ w.T + b, lambda grad, y, x, w, b: (grad @ w, grad @ x, grad.sum(0))
    )
    report = al.gradcheck(linear, x, w, b)
    assert (report.input, report.mistake) == ("w", "a missing transpose (of the upstream gradient)")
    assert "raised ValueError" in report._repr_mimebundle_()["text/html"]


def test_a_sum_over_the_wrong_axis_is_not_called_a_missing_transpose():
    bias, grad = al.parameter(np.zeros(3)), np.random.default_rng(0).normal(size=(3, 3))
    y = np.ones((3, 3)) + bias
    y.backward(grad)
    assert al.check_gradient(bias, grad.sum(axis=1)).mistakes == (Mistake.AXIS,)
