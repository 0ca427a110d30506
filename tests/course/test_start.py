import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from autograd_lab import __version__, cli
from autograd_lab.course import copies, files

FOR_STUDENTS = ["00_index.ipynb", "assignments/a1.ipynb", "images/graph.png"]
PRIVATE = [
    "assignments/source/a1.ipynb",
    "assignments/.ruff.toml",
    ".ipynb_checkpoints/00_index-checkpoint.ipynb",
    "__pycache__/conftest.pyc",
    "conftest.py",
    "sanitize.cfg",
]


@pytest.fixture(autouse=True)
def launches(tmp_path, monkeypatch):
    """A small set of notebooks, a home of its own, and the arguments that JupyterLab gets."""
    for name in FOR_STUDENTS + PRIVATE:
        path = tmp_path / "package" / "notebooks" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    monkeypatch.setattr(files, "PACKAGE", tmp_path / "package")
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    launches = []
    monkeypatch.setitem(sys.modules, "jupyterlab.labapp", SimpleNamespace(main=launches.append))
    return launches


def listing(folder):
    paths = Path(folder).rglob("[!.]*")
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def test_start_copies_only_the_students_files_and_opens_the_index(launches):
    cli.main(["start", "my work/week 1"])
    assert listing("my work/week 1") == FOR_STUDENTS
    root = Path("my work/week 1").resolve()
    assert launches == [
        [f"--ServerApp.root_dir={root}", "--LabApp.default_url=/lab/tree/00_index.ipynb"]
    ]


def test_starting_again_keeps_work_and_restores_what_is_missing(capsys):
    cli.main(["start", "work"])
    Path("work/assignments/a1.ipynb").write_text("my answers")
    Path("work/00_index.ipynb").unlink()
    cli.main(["start", "work"])
    assert Path("work/assignments/a1.ipynb").read_text() == "my answers"
    assert listing("work") == FOR_STUDENTS
    assert "1 new, 2 left as they were" in capsys.readouterr().out


def ship(name, text):
    (files.PACKAGE / "notebooks" / name).write_text(text)


def assignment(task, answer):
    kinds = [(task, {}), (answer, {"nbgrader": {"solution": True}})]
    return json.dumps({"cells": [{"source": text, "metadata": kind} for text, kind in kinds]})


def start(capsys, *options):
    cli.main(["start", "work", *options])
    return capsys.readouterr().out


def test_an_edited_lesson_is_not_taken_for_an_old_one(capsys):
    start(capsys)
    Path("work/00_index.ipynb").write_text("my notes")
    assert "00_index" not in start(capsys) + start(capsys, "--refresh")
    assert listing("work") == FOR_STUDENTS
    assert Path("work/00_index.ipynb").read_text() == "my notes"


@pytest.mark.parametrize("record", ["kept", "missing", "damaged"])
def test_old_lessons_are_named_and_refreshing_keeps_them_in_a_backup(capsys, record):
    start(capsys)
    Path("work/00_index.ipynb").write_text("my notes")
    Path("work/mine.ipynb").write_text("my own")
    if record == "missing":
        Path("work", copies.RECORD).unlink()
    elif record == "damaged":
        Path("work", copies.RECORD).write_text("{")
    ship("00_index.ipynb", "the new index")
    for _ in range(2):
        said = start(capsys)
        assert "00_index.ipynb" in said and "--refresh" in said and "graph.png" not in said
    assert Path("work/00_index.ipynb").read_text() == "my notes"

    said = start(capsys, "--refresh")
    (backup,) = Path("work").glob("backup-*")
    assert backup.name in said and listing(backup) == ["00_index.ipynb"]
    assert (backup / "00_index.ipynb").read_text() == "my notes"
    assert Path("work/00_index.ipynb").read_text() == "the new index"
    assert Path("work/mine.ipynb").read_text() == "my own"
    assert "00_index" not in start(capsys)


def test_a_second_refresh_leaves_the_first_backup_alone(capsys):
    for version in "123":
        ship("00_index.ipynb", version)
        start(capsys, "--refresh")
    kept = sorted(path.read_text() for path in Path("work").rglob("00_index.ipynb"))
    assert kept == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("mine", "stays"),
    [
        (assignment("old", "my answer"), True),
        ("half a file", True),
        (assignment("run", "?"), False),
    ],
)
def test_refreshing_replaces_an_assignment_only_if_it_holds_no_answers(capsys, mine, stays):
    ship("assignments/a1.ipynb", assignment("old", "?"))
    start(capsys)
    Path("work/assignments/a1.ipynb").write_text(mine)
    ship("assignments/a1.ipynb", new := assignment("new", "?"))
    said = start(capsys, "--refresh")
    assert "a1.ipynb" in said and ("hold your answers" in said) == stays
    assert Path("work/assignments/a1.ipynb").read_text() == (mine if stays else new)
    assert mine in [path.read_text() for path in Path("work").rglob("a1.ipynb")]


def test_the_package_runs_as_a_module():
    command = [sys.executable, "-m", "autograd_lab", "--version"]
    clone = Path(__file__).parents[2]
    assert subprocess.check_output(command, cwd=clone, text=True).strip() == __version__


@pytest.mark.parametrize(
    ("line", "folder", "passed_on"),
    [
        ("work --no-browser --port 8890", "work", "--no-browser --port 8890"),
        ("--no-browser work", "work", "--no-browser"),
        ("--port=8890 work", "work", "--port=8890"),
        ("--port 8890 work", "work", "--port=8890"),
        ("--ip 127.0.0.1 --port 8890", "home/autograd-lab-notebooks", "--ip=127.0.0.1 --port=8890"),
        ("start", "start", ""),
        ("", "home/autograd-lab-notebooks", ""),
    ],
)
def test_other_options_go_to_jupyterlab(launches, line, folder, passed_on):
    cli.main(["start", *line.split()])
    assert listing(folder) == FOR_STUDENTS
    assert launches[0][2:] == passed_on.split()


def test_copy_only_needs_no_jupyterlab(monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlab.labapp", None)
    with pytest.raises(SystemExit, match="`lab` extra"):
        cli.main(["start", "work"])
    assert not Path("work").exists()
    cli.main(["start", "work", "--copy-only"])
    assert listing("work") == FOR_STUDENTS


@pytest.mark.parametrize("obstacle", ["work", "work/assignments"])
def test_a_file_in_the_way_is_named_and_nothing_is_copied(obstacle):
    Path(obstacle).parent.mkdir(exist_ok=True)
    Path(obstacle).write_text("mine")
    with pytest.raises(SystemExit, match="is a file, where a folder is needed"):
        cli.main(["start", "work"])
    assert Path(obstacle).read_text() == "mine"
    assert not Path("work/00_index.ipynb").exists()


@pytest.mark.parametrize(
    "line", ["", "start my work", "start work --copy-only --typo", "course", "course x --port=1"]
)
def test_a_wrong_command_line_shows_the_usage(line, capsys):
    with pytest.raises(SystemExit):
        cli.main(line.split())
    assert "usage: autograd-lab" in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["package"]


def test_a_course_needs_a_clone():
    with pytest.raises(SystemExit, match="inside a clone"):
        cli.main(["course", "spring"])
    assert not Path("spring").exists()


def test_a_course_without_nbgrader_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "nbgrader", None)
    monkeypatch.chdir("package")
    with pytest.raises(SystemExit, match=r"needs nbgrader.*\[teach\]"):
        cli.main(["course", "spring"])


def test_the_sources_are_found_from_anywhere_in_a_clone(monkeypatch):
    sources = Path("package/notebooks/assignments/source").resolve()
    monkeypatch.chdir("package/notebooks/images")
    assert files.find_sources() == sources
