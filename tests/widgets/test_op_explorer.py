import math

import numpy as np
import pytest

import autograd_lab as al
from tests.support import close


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
