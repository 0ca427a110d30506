"""The answers that the tests hand in, each as the source of its cell, by the cell's id."""

import json
import tomllib
from pathlib import Path

from autograd_lab.course import files

SOURCES = files.find_sources()
NAMES = sorted(path.stem for path in SOURCES.glob("*.ipynb"))
SECOND = tomllib.loads(Path(__file__).with_name("second_solutions.toml").read_text("utf-8"))


def marked_cells(name):
    """The source and the nbgrader settings of each given cell, answer and check."""
    cells = json.loads((SOURCES / f"{name}.ipynb").read_text("utf-8"))["cells"]
    marked = (cell for cell in cells if "nbgrader" in cell["metadata"])
    return [("".join(cell["source"]), cell["metadata"]["nbgrader"]) for cell in marked]


def answers(name, *edits):
    """The source's own solutions, after each edit (right code, what a student wrote)."""
    found = {kind["grade_id"]: source for source, kind in marked_cells(name) if kind["solution"]}
    for right, written in edits:
        (cell,) = (cell for cell, source in found.items() if right in source)
        found[cell] = found[cell].replace(right, written)
    return found
