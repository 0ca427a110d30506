"""Finds the course's notebooks, in a clone or in an installed package."""

from __future__ import annotations

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
INDEX = "00_index.ipynb"
SOURCES = Path("assignments", "source")  # among the notebooks of a clone: these hold the solutions


class CourseError(Exception):
    """Something that the person at the command line can put right."""


def shipped_notebooks() -> Path:
    """A wheel carries the notebooks inside the package. In a clone they lie beside it."""
    inside = PACKAGE / "notebooks"
    return inside if inside.is_dir() else PACKAGE.parent / "notebooks"


def student_files(notebooks: Path) -> list[Path]:
    """What a student gets, as paths relative to `notebooks`."""
    paths = (path.relative_to(notebooks) for path in notebooks.rglob("*") if path.is_file())
    return sorted(
        path
        for path in paths
        if not path.is_relative_to(SOURCES)
        and not path.match("conftest.py")
        and not path.match("*.cfg")
        and not any(part.startswith((".", "__")) for part in path.parts)
    )


def find_sources() -> Path:
    """The assignments' sources: in the clone that we are in, or that we were installed from."""
    here = Path.cwd()
    for clone in (here, *here.parents, PACKAGE.parent):
        if any((sources := clone / "notebooks" / SOURCES).glob("*.ipynb")):
            return sources
    raise CourseError(
        "the solutions and hidden tests are only in the repository, and no install has them. "
        "Run this command inside a clone."
    )
