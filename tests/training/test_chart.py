from autograd_lab.training.chart import Line, measure_charts
from autograd_lab.training.curve import Curve


def test_a_long_earlier_run_does_not_squeeze_the_current_one():
    current = Curve()
    current.extend(1, 1, [1.0] * 10)
    earlier = Line([(epoch, 1.0) for epoch in range(1, 901)], "grey")
    (svg,) = measure_charts({"train_loss": current}, {"loss": [earlier]})
    assert ">30<" in svg and ">800<" not in svg
