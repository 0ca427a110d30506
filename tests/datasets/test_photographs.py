import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

from autograd_lab import datasets
from autograd_lab.datasets.photographs import PHOTOGRAPHS
from autograd_lab.datasets.shipped import DATA


@pytest.mark.parametrize("name", PHOTOGRAPHS)
def test_a_photograph_is_what_matplotlib_reads_from_its_file(name):
    image = datasets.photograph(name)
    assert (image.shape, image.dtype) == ((224, 224, 3), np.float32)
    assert 0 <= image.min() < 0.1 and 0.8 < image.max() <= 1
    np.testing.assert_allclose(image, imread(DATA / f"{name}.png"), atol=1e-6)


@pytest.mark.parametrize("name", PHOTOGRAPHS)
def test_the_colours_are_red_green_and_blue(name):
    red, green, blue = datasets.photograph(name).mean(axis=(0, 1))
    assert red > green > blue  # both are mostly brown


def test_painting_on_a_photograph_leaves_the_next_one_clean():
    datasets.photograph("cat")[:] = 0
    assert datasets.photograph("cat").any()


@pytest.mark.parametrize("name", ["dog", "cat.png", "", None, 0, np.zeros((2, 2))], ids=repr)
def test_another_name_is_answered_with_those_there_are(name):
    with pytest.raises(ValueError, match="name is 'cat' or 'coffee', not "):
        datasets.photograph(name)


def test_the_classes_are_in_imagenets_order_and_each_has_its_own_name():
    classes = datasets.imagenet_classes()
    assert len(classes) == len(set(classes)) == 1000
    known = {0: "tench", 285: "Egyptian cat", 967: "espresso", 999: "toilet tissue"}
    assert {label: classes[label] for label in known} == known


def test_pillow_is_not_imported_with_the_package():
    code = "import sys, autograd_lab; sys.exit('PIL' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
