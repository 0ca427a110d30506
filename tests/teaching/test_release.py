"""The guide's example assignment is released, graded, edited and graded again."""

import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from nbgrader.api import Gradebook

from autograd_lab import cli
from autograd_lab.course.teaching import CONFIG
from tests.teaching.classroom import blocks_of_the_guide, exported, filled_in, hand_in, nbgrader

NAME = "softplus"
GIVEN, ANSWER, CHECK = blocks_of_the_guide("Write a new assignment")


def cell(name, source, **kind):
    plain = {"grade": False, "solution": False, "locked": False, "schema_version": 3}
    return new_code_cell(source, id=name, metadata={"nbgrader": plain | kind | {"grade_id": name}})


def check(name, source, points):
    return cell(name, source, grade=True, locked=True, points=points)


def release(course, *checks):
    cells = [cell("given", GIVEN, locked=True), cell("answer", ANSWER, solution=True), *checks]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    (course / "source" / NAME).mkdir(parents=True, exist_ok=True)
    path = course / "source" / NAME / f"{NAME}.ipynb"
    nbformat.write(new_notebook(cells=cells, metadata=kernel), path)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(course)
        cli.main(["release", NAME])


def mark(course):
    nbgrader(course, "autograde", NAME, "--force")
    nbgrader(course, "export")
    return exported(course, "student", NAME)


def database(course):
    return Gradebook(f"sqlite:///{course / 'gradebook.db'}")


def contents(course):
    paths = [course / "gradebook.db", course / "release" / NAME / f"{NAME}.ipynb"]
    return [path.read_bytes() for path in paths]


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    course = tmp_path_factory.mktemp("course")
    (course / "nbgrader_config.py").write_text(CONFIG)
    database(course).close()
    release(course, check("check", CHECK, points=2))
    hand_in(course, "student", NAME, filled_in(course, NAME, {"answer": ANSWER}))
    assert mark(course) == (2, 2)
    return course


@pytest.fixture
def course(graded, tmp_path):
    return shutil.copytree(graded, tmp_path / "course")


def give_a_mark_by_hand(course):
    with database(course) as gradebook:
        gradebook.find_grade("check", NAME, NAME, "student").manual_score = 1
        gradebook.db.commit()


def test_the_student_version_has_no_solution_and_no_hidden_test(course):
    text = contents(course)[1].decode()
    assert "NotImplementedError" in text and "np.exp(-x)" not in text and "-4.0" not in text


def test_a_check_can_be_added_after_grading(course, capsys):
    release(course, check("check", CHECK, points=2), check("more", CHECK, points=3))
    assert f"nbgrader autograde {NAME} --force" in capsys.readouterr().out
    assert mark(course) == (5, 5)


def test_editing_a_check_keeps_the_marks_given_by_hand(course):
    give_a_mark_by_hand(course)
    release(course, check("check", CHECK.replace("0.5", "0.7"), points=4))
    assert b"0.7" in contents(course)[1]
    assert mark(course) == (1, 4)


def test_an_edit_that_would_lose_marks_given_by_hand_changes_nothing(course):
    give_a_mark_by_hand(course)
    before = contents(course)
    with pytest.raises(SystemExit, match="extensions for student"):
        release(course, check("renamed", CHECK, points=2))
    assert contents(course) == before


def test_a_broken_source_changes_nothing(course):
    before = contents(course)
    with pytest.raises(SystemExit, match="could not generate"):
        release(course, check("check", "### BEGIN HIDDEN TESTS", points=2))
    assert contents(course) == before


def test_a_wrong_folder_or_name_is_explained(course, monkeypatch):
    monkeypatch.chdir(course)
    with pytest.raises(SystemExit, match="no notebook in"):
        cli.main(["release", "sofplus"])
    monkeypatch.chdir("source")
    with pytest.raises(SystemExit, match="in the course's folder"):
        cli.main(["release", NAME])
