"""Finds the course's notebooks, and copies them without touching anyone's work."""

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


def copy_missing(notebooks: Path, folder: Path) -> tuple[list[Path], list[Path]]:
    """Copy the student's files that `folder` lacks. Returns those copied and those left alone."""
    files = student_files(notebooks)
    if not files:
        raise CourseError(f"there are no notebooks in {notebooks}. Install the package again.")
    for parent in sorted({(folder / file).parent for file in files} | {folder}):
        if parent.exists() and not parent.is_dir():
            raise CourseError(f"{parent} is a file, where a folder is needed. Name another folder.")
    copied: list[Path] = []
    kept: list[Path] = []
    for file in files:
        is_new = _create(folder / file, (notebooks / file).read_bytes())
        (copied if is_new else kept).append(file)
    return copied, kept


def _create(path: Path, content: bytes) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()  # the next run would take half a notebook for the student's work
        raise
    return True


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
