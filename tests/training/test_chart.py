import re

from autograd_lab.training.chart import Line, chart, measure_charts
from autograd_lab.training.curve import Curve


def test_a_long_earlier_run_does_not_squeeze_the_current_one():
    current = Curve()
    current.extend(1, 1, [1.0] * 10)
    earlier = Line([(epoch, 1.0) for epoch in range(1, 901)], "grey", is_earlier=True)
    (svg,) = measure_charts({"train_loss": current}, {"loss": [earlier]})
    assert ">30<" in svg and ">800<" not in svg


def test_an_earlier_run_that_overflowed_does_not_flatten_the_current_one():
    failed = Line([(0, 3.0), (1, 1e12), (2, 1e32)], "grey", is_earlier=True)
    for points in ([], [(1, 2.0), (2, 0.5)]):
        svg = chart([failed, Line(points, "blue")], log=True)
        assert "e+" not in "".join(re.findall(">([^<]*)</text>", svg))
    assert ">1e+30<" in chart([failed._replace(is_earlier=False)], log=True)
