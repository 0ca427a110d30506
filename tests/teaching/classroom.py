"""What a teacher and their students do with a course's folder."""

import csv
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import nbformat

GUIDE = (Path(__file__).parents[2] / "docs" / "teaching.md").read_text("utf-8")


def blocks_of_the_guide(heading):
    """The code in one section of the teaching guide."""
    section = GUIDE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [textwrap.dedent(code) for code in re.findall(r"```\w+\n(.*?) *```", section, re.S)]


def nbgrader(course, *arguments, may_fail=False):
    """Run the command in the course's folder, and return its log."""
    command = [sys.executable, "-m", "nbgrader", *arguments]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=course, env=environment, capture_output=True, text=True)
    assert may_fail or result.returncode == 0, result.stderr
    return result.stderr


def fill_in(notebook, answers):
    for cell in notebook.cells:
        cell.source = answers.get(cell.id, cell.source)
    return notebook


def filled_in(course, name, answers):
    """The released notebook, with these answers."""
    return fill_in(nbformat.read(course / "release" / name / f"{name}.ipynb", 4), answers)


def hand_in(course, student, name, notebook):
    path = course / "submitted" / student / name / f"{name}.ipynb"
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)
    return path


def errors(course, student, name):
    """The error of each cell that raised one when it was graded, by the cell's id."""
    notebook = nbformat.read(course / "autograded" / student / name / f"{name}.ipynb", as_version=4)
    return {
        cell.id: f"{output.ename}: {output.evalue}"
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        if output.output_type == "error"
    }


def exported(course, student, name):
    with (course / "grades.csv").open() as file:
        rows = {(row["student_id"], row["assignment"]): row for row in csv.DictReader(file)}
    return float(rows[student, name]["score"]), float(rows[student, name]["max_score"])
