"""The rerun test of tests/course, for the lessons that download weights."""

from tests.course.test_rerun import PRETRAINED, check_reruns, each, names  # noqa: F401 - a fixture


@each(PRETRAINED)
def test_a_cell_says_the_same_after_run_all_and_when_run_twice(path, names):  # noqa: F811
    check_reruns(path, names)
