import base64
import io
import math
import re

import numpy as np
import pytest
from matplotlib.image import imread

import autograd_lab as al
from autograd_lab.display import markup
from tests.display.things import Page, page
from tests.support import close

SQRT = al.custom_op(np.sqrt, lambda grad, y, x: grad / (2 * y), "sqrt")
UNMASKED = al.custom_op(lambda x: np.clip(x, -2, 2), lambda grad, y, x: grad, "clip")


@pytest.mark.parametrize("name", sorted({*al.ops.__all__} - {"cond", "switch", "merge"}))
def test_every_op_can_be_explored(name):
    explorer = al.OpExplorer(getattr(al, name))
    explorer.choice.index = len(explorer.choice.options) - 1
    assert "the slope is" in explorer.picture.value or "reaches" in explorer.picture.value
    assert "forward" in explorer._repr_mimebundle_()["text/html"]


def test_the_tangent_follows_the_sliders():
    explorer = al.OpExplorer(al.divide)
    explorer.sliders[0].value, explorer.sliders[1].value = 3, 2
    assert "the value is 1.5 and the slope is 0.5." in explorer.picture.value
    explorer.choice.value = 1
    assert "At b = 2 the value is 1.5 and the slope is -0.75." in explorer.picture.value


def test_outside_the_domain_there_is_no_slope():
    explorer = al.OpExplorer(al.log)
    explorer.sliders[0].value = -1
    assert "log is not defined" in explorer.picture.value
    _, slopes = explorer.specimen.curve(0, [1.0], np.array([-1.0, 2.0]))
    close(slopes, [np.nan, 0.5])


def test_a_row_of_the_jacobian_shows_what_an_output_reaches():
    explorer = al.OpExplorer(al.softmax, [[1, 2, 3], [0, 0, 0]])
    explorer.choice.value = 4
    close(explorer.specimen.row(4)[0], np.array([[0, 0, 0], [-1, 2, -1]]) / 9)
    assert "y[1,1] reaches 3 of 6 input elements" in explorer.picture.value
    assert "reaches 2 of 6" in al.OpExplorer(al.softmax, np.ones((2, 3)), axis=0).picture.value


def test_a_students_op_is_recognised_and_its_rule_is_checked():
    cube = al.OpExplorer(al.custom_op(lambda x: x**3, lambda g, y, x: g * x**2, "<cube>"))
    page = cube._repr_mimebundle_()["text/html"]
    assert cube.specimen.is_elementwise and "a constant factor" in page and "<cube>" not in page
    one_at_a_time = al.custom_op(lambda x: math.log(x), lambda g, y, x: g / x)
    values, slopes = al.OpExplorer(one_at_a_time).specimen.curve(0, [1.0], np.array([-1.0, 4.0]))
    close([values, slopes], [[np.nan, math.log(4)], [np.nan, 0.25]])
    flip = al.custom_op(lambda x: x[::-1], lambda g, y, x: g[::-1])
    assert not al.OpExplorer(flip).specimen.is_elementwise


@pytest.mark.parametrize(
    "op",
    [
        SQRT,
        lambda x: x * SQRT(x),
        al.custom_op(lambda x: np.clip(x, -2, 2), lambda g, y, x: g * (abs(x) < 2)),
        al.custom_op(np.cbrt, lambda g, y, x: g / (3 * y**2)),
        al.custom_op(np.tan, lambda g, y, x: g * (1 + y**2)),
        al.custom_op(np.arccosh, lambda g, y, x: g / np.sqrt(x**2 - 1)),
        al.custom_op(lambda x: math.log(x), lambda g, y, x: g / x),
        al.custom_op(lambda a, b: a**b, lambda g, y, a, b: (g * b * y / a, g * y * np.log(a))),
    ],
)
def test_a_right_rule_is_called_right_whatever_its_domain_kinks_and_poles(op):
    assert re.search(r"is right.* from -4 to 4", page(al.OpExplorer(op)).text)


@pytest.mark.parametrize(
    "op",
    [
        UNMASKED,
        lambda x: al.sin(UNMASKED(x)),
        lambda a, b: a * UNMASKED(b),
        lambda x: x if x < 3.9 else UNMASKED(x),
    ],
)
def test_a_rule_that_is_wrong_only_far_from_zero_is_called_wrong(op):
    text = page(al.OpExplorer(op)).text
    assert "through clip is wrong: a mask missing" in text and "Where the input is" in text


def test_the_verdict_covers_what_is_shown_and_says_so():
    assert "right. Checked for x from -2 to 2" in page(al.OpExplorer(UNMASKED, limits=(-2, 2))).text
    assert "is wrong" in page(al.OpExplorer(UNMASKED, [0.5, 1.0])).text
    assert "Not checked" in page(al.OpExplorer(SQRT, limits=(-4, -1))).text
    assert "right. Checked at the inputs below" in page(al.OpExplorer(lambda x: SQRT(x)[0])).text
    assert "Not checked" in page(al.OpExplorer(lambda x: SQRT(x)[::-1], [-1.0, 1.0])).text


def test_a_rule_that_raises_shows_its_error():
    explorer = al.OpExplorer(al.custom_op(np.exp, lambda grad, y, x: grad * {}["slope"]))
    assert "KeyError" in explorer.picture.value and "KeyError" in page(explorer).text


def test_a_number_in_the_hundreds_is_written_out():
    shown = Page(al.OpExplorer(al.matmul, [[13.0, 10.0]], [[8.0, 0], [0, 999.97]]).picture.value)
    assert {"104", "1000", "10000"} <= set(shown.pieces) and "e+" not in shown.text


def test_a_sign_has_one_colour_in_the_tables_and_in_the_jacobian():
    picture = al.OpExplorer(al.matmul, [[2, -2]], [[2], [-2]]).picture.value
    (png,) = re.findall(r'base64,([^"]*)', picture)
    positive, negative = imread(io.BytesIO(base64.b64decode(png)))[0, :2, :3]
    for pixel, number in ((positive, "2"), (negative, "-2")):
        colour = "#" + bytes(round(255 * float(part)) for part in pixel).hex()
        assert re.search(rf"{re.escape(markup.tint(colour, 0.55))}[^>]*>{number}<", picture)


def test_any_function_of_tensors_will_do():
    assert al.OpExplorer(lambda x: x * al.sigmoid(x)).specimen.tangent(0, [0.0]) == (0, 0.5)
    assert "reaches 3 of 9" in al.OpExplorer(lambda x: x - x.mean(0)).picture.value


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("tahn",), "takes an op"),
        ((al.softmax, np.ones((100, 100))), "smaller inputs"),
        ((al.softmax, []), "empty"),
        ((lambda x: x.reshape(7, 7),), "Pass some"),
    ],
)
def test_what_cannot_be_drawn_is_refused(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        al.OpExplorer(*arguments)
