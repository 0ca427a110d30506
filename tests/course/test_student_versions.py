"""What can be checked without nbgrader. tests/teaching compares them with what nbgrader makes."""

import json
import re

import pytest

from autograd_lab.course import files

SOURCES = files.find_sources()
SECRET = re.compile(r" *### BEGIN (SOLUTION|HIDDEN TESTS).*?### END \1", re.DOTALL)
STUB = re.compile(r" *# YOUR CODE HERE\n *raise NotImplementedError\(\)")


def cells(path):
    return json.loads(path.read_text("utf-8"))["cells"]


def texts(path, without):
    return [without.sub("", "".join(cell["source"])).strip() for cell in cells(path)]


def test_every_student_version_has_one_source():
    names = sorted(path.name for path in SOURCES.glob("*.ipynb"))
    assert names and names == sorted(path.name for path in SOURCES.parent.glob("*.ipynb"))


@pytest.mark.parametrize("source", sorted(SOURCES.glob("*.ipynb")), ids=lambda path: path.stem)
class TestEachAssignment:
    def test_students_get_the_source_less_its_solutions_and_hidden_tests(self, source):
        student = SOURCES.parent / source.name
        assert texts(student, without=STUB) == texts(source, without=SECRET)
        assert not any(cell.get("outputs") for cell in cells(student))

    def test_the_stated_points_are_those_of_the_checks(self, source):
        stated, graded = [], []
        for cell in cells(source):
            if heading := re.match(r"## .*\((\d+) points?\)", "".join(cell["source"])):
                stated.append(int(heading[1]))
                graded.append(0)
            elif points := cell["metadata"].get("nbgrader", {}).get("points"):
                graded[-1] += points
        assert stated == graded
        assert f"**{sum(graded)} points.**" in "".join(cells(source)[0]["source"])
