"""Puts a submission's cells in order, so that its mark depends only on the student's answers.

Students split, copy and delete cells. nbgrader needs each of an assignment's cells exactly once,
and gives up on the whole class at the first notebook that has one twice.
"""

from __future__ import annotations

import copy
import importlib
from pathlib import Path
from typing import Any

import nbformat

Cell = Any  # nbformat's dict with attributes


def configure(c: Any) -> None:
    """Set nbgrader up to grade fairly. A course's `nbgrader_config.py` calls this."""
    preprocessors = importlib.import_module("nbgrader.preprocessors")  # only `teach` installs it
    coursedir = importlib.import_module("nbgrader.coursedir")

    class RestoreCells(preprocessors.NbGraderPreprocessor):  # type: ignore[misc, name-defined]
        def preprocess(self, notebook: Any, resources: Any) -> tuple[Any, Any]:
            course, names = coursedir.CourseDirectory(parent=self), resources["nbgrader"]
            folder = course.format_path(course.release_directory, ".", names["assignment"])
            release = Path(folder, f"{names['notebook']}.ipynb")
            released = nbformat.read(release, as_version=4)  # type: ignore[no-untyped-call]
            notebook.cells = restore(notebook.cells, released.cells)
            notebook.nbformat_minor = 5  # the first whose cells have ids
            return notebook, resources

    c.Autograde.sanitize_preprocessors = [
        RestoreCells,
        preprocessors.ClearOutput,
        preprocessors.OverwriteKernelspec,
        preprocessors.OverwriteCells,
        preprocessors.CheckCellMetadata,
    ]
    # nbgrader fails a check that writes to stderr, as a right answer does when NumPy warns.
    c.IgnorePattern.enabled, c.IgnorePattern.pattern = True, "^"


def restore(submitted: list[Cell], released: list[Cell]) -> list[Cell]:
    """The submitted cells in their order, with each of the assignment's marked exactly once."""
    originals = {_name(cell): cell for cell in released if _name(cell)}
    cells = _without_untouched_copies(_rejoined(submitted), originals)
    names = [_name(cell) for cell in cells]
    for cell in cells:
        cell.metadata.pop("nbgrader", None)  # a copy runs like any cell that the student added
    for name, original in originals.items():
        if places := [place for place, found in enumerate(names) if found == name]:
            # A student who checks again further down means the later verdict.
            place = places[-1] if _is(original, "grade") else places[0]
            source = cells[place].source
            cells[place] = copy.deepcopy(original)
            if _is(original, "solution"):
                cells[place].source = source
    _add_missing(cells, originals)
    for place, cell in enumerate(cells):
        if not _name(cell) or "id" not in cell:  # a student's cell may have an original's id
            cell.id = f"submitted-{place}"
    return cells


def _name(cell: Cell) -> str | None:
    name: str | None = cell.metadata.get("nbgrader", {}).get("grade_id")
    return name


def _is(cell: Cell, kind: str) -> bool:
    return bool(cell.metadata.nbgrader.get(kind))


def _rejoined(cells: list[Cell]) -> list[Cell]:
    """Mend the cells that were split inside a function, where neither half can run alone."""
    joined: list[Cell] = []
    for cell in cells:
        is_indented = cell.source.lstrip("\n").startswith((" ", "\t"))
        if is_indented and joined and _name(cell) and _name(cell) == _name(joined[-1]):
            joined[-1].source += f"\n{cell.source}"
        else:
            joined.append(cell)
    return joined


def _without_untouched_copies(cells: list[Cell], originals: dict[Any, Cell]) -> list[Cell]:
    """A spare copy of the empty answer cell would replace the answer above it."""
    empty = {name: cell.source for name, cell in originals.items() if _is(cell, "solution")}
    answered = {_name(cell) for cell in cells if cell.source != empty.get(_name(cell))}
    return [c for c in cells if _name(c) not in answered or c.source != empty.get(_name(c))]


def _add_missing(cells: list[Cell], originals: dict[Any, Cell]) -> None:
    """Add given code as early as it may go, and a check as late, around the student's own cells."""
    order = list(originals)
    for position, (name, original) in enumerate(originals.items()):
        names = [_name(cell) for cell in cells]
        if name in names:
            continue
        place = max(
            (i + 1 for i, found in enumerate(names) if found in order[:position]), default=0
        )
        if _is(original, "grade"):
            while place < len(cells) and not names[place]:
                place += 1
        # An empty answer comes back without its stub, which would replace the student's own code.
        cells.insert(place, copy.deepcopy(original))
        if _is(original, "solution"):
            cells[place].source = ""
