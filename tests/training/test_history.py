import json
import math
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot

import autograd_lab as al
from autograd_lab.training import Curve
from autograd_lab.training.chart import Line, chart


@pytest.fixture
def history():
    return al.History(train_loss=[0.9, 0.4], test_loss=[0.7, 0.5], test_accuracy=[0.5, 0.75])


def test_a_history_converts_to_a_data_frame_and_to_json(history):
    frame = history.to_dataframe()
    assert (frame.index.name, list(frame.index)) == ("epoch", [1, 2])
    assert frame.to_dict("list") == history == json.loads(json.dumps(history))


def test_a_history_plots_each_measure(history):
    figure = history.plot()
    pyplot.close(figure)
    drawn = {
        f"{line.get_label()}_{axes.get_ylabel()}": list(line.get_ydata())
        for axes in figure.axes
        for line in axes.lines
    }
    assert drawn == history


def test_a_history_shows_pictures_that_an_untrusted_notebook_keeps(history):
    bundle = history._repr_mimebundle_()
    assert bundle["text/html"].count('<img src="data:image/svg+xml') == 2
    assert "test accuracy 75.0%" in bundle["text/plain"]
    assert repr(al.History(train_loss=[])) == "History of 0 epochs"


def test_a_curve_stays_small_and_keeps_its_shape():
    curve = Curve()
    for start in range(0, 100_000, 1000):
        curve.extend(start, 1, [3.0 * x for x in range(start, start + 1000)])
    xs, ys = np.array(curve.points).T
    assert 128 <= len(xs) <= 256 and xs[0] < 500 and xs[-1] > 99_500
    assert np.allclose(ys, 3 * xs) and (np.diff(xs) > 0).all()


def heights(svg):
    points = ElementTree.fromstring(svg).find("{*}polyline").get("points", "")
    return [float(point.split(",")[1]) for point in points.split()]


def test_a_log_chart_spaces_powers_of_ten_evenly():
    top, middle, bottom = heights(chart([Line([(1, 10), (2, 1), (3, 0.1)], "red")], log=True))
    assert middle - top == pytest.approx(bottom - middle, abs=0.2) and top < bottom


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    "ys",
    [[], [0], [2, 2], [-3, -3], [-1, 5], [0, 1e-30, 1e38], [5e-324, 1], [1, math.inf, math.nan]],
)
def test_any_values_stay_inside_the_chart(ys, log):
    drawn = heights(chart([Line(list(enumerate(ys)), "red")], log=log))
    assert len(drawn) == sum(map(math.isfinite, ys))
    assert all(0 < height < 220 for height in drawn)
