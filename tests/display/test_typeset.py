import re

import pytest

import autograd_lab as al
from autograd_lab.core.registry import OPS
from autograd_lab.display import latex, typeset
from autograd_lab.display.formula import formulas_html
from tests.display.things import AWKWARD, Page, page


def test_a_matrix_is_a_table_of_its_numbers():
    shown = page(al.tensor([[1.5, -2], [3e-7, 4]]))
    assert shown.formulas == ["1.5−23×10−74"]
    assert [shown.tags.count(tag) for tag in ("mtr", "mtd", "msup")] == [2, 4, 1]


def test_every_ops_formulas_become_mathml_with_no_command_left_over():
    for name in set(al.ops.__all__) & set(OPS):
        shown = Page(formulas_html(name))
        assert shown.formulas and "\\" not in "".join(shown.formulas), name
        assert "\\" not in re.sub(r"\$.*?\$", "", shown.text), name


@pytest.mark.parametrize("name", [AWKWARD, "<img src=x>", "a_b c", "&#60;", "θ₁", "x^2", "a-b"])
def test_a_name_stays_text(name):
    shown = Page(typeset.math(latex.symbol(name)))
    assert not {"b", "img"} & set(shown.tags)
    assert shown.formulas[0].replace("\xa0", " ") == name.replace("\n", "\\n").replace("^", "˄")


def test_latex_that_cannot_be_read_shows_as_it_was_written():
    class Twice(al.Op):
        latex = r"\left( <b> #1"

        def kernel(self, x, out):
            out[...] = 2 * x

        def backward(self, grad, output, x):
            return 2 * grad

    assert r"y = \left( <b> x" in page(Twice()).text
