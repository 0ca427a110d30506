"""Turns the assignments' sources into student versions, and into a course. It needs nbgrader."""

from __future__ import annotations

import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat

from autograd_lab.course.files import CourseError

CONFIG = """\
# nbgrader reads this file when it is run in this folder.
c = get_config()

c.CourseDirectory.course_id = "autograd-lab"

# Seconds for one cell. The solutions need far less, but a student's code may be slower.
c.Execute.timeout = 120
"""

# What `nbgrader generate_assignment` does to a notebook, less the steps that need a gradebook.
RELEASE_STEPS = (
    "LockCells",
    "ClearSolutions",
    "ClearOutput",
    "ClearHiddenTests",
    "ClearMarkScheme",
    "ComputeChecksums",
    "CheckCellMetadata",
)


def student_version(source: Path) -> str:
    """The text of an assignment with its solutions and hidden tests taken out."""
    preprocessors = importlib.import_module("nbgrader.preprocessors")  # only `teach` installs it
    try:
        notebook = nbformat.read(source, as_version=4)  # type: ignore[no-untyped-call]
        for step in RELEASE_STEPS:
            notebook, _ = getattr(preprocessors, step)().preprocess(notebook, {})
    except (RuntimeError, ValueError, nbformat.ValidationError) as error:
        raise CourseError(f"{source} is not a valid assignment: {error}") from error
    return f"{nbformat.writes(notebook)}\n"  # type: ignore[no-untyped-call]


def write_student_versions(sources: Path, overwrite: bool = False) -> list[Path]:
    """Bring the folder above `sources` up to date. Returns the notebooks that were written."""
    texts = {
        sources.parent / source.name: student_version(source)
        for source in sorted(sources.glob("*.ipynb"))
    }
    stale = [p for p, text in texts.items() if not p.exists() or p.read_text("utf-8") != text]
    if not overwrite and (existing := [path.name for path in stale if path.exists()]):
        raise CourseError(
            f"these student versions differ from their sources: {', '.join(existing)}. "
            "If they hold nobody's answers, replace them with --overwrite."
        )
    for path in stale:
        path.write_text(texts[path], "utf-8", newline="\n")
    return stale


def create_course(sources: Path, folder: Path) -> list[str]:
    """Make `folder` an nbgrader course, with every assignment generated. Returns their names."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CourseError(f"{folder} is already in use. Name a new or an empty folder.")
    notebooks = sorted(sources.glob("*.ipynb"))
    with tempfile.TemporaryDirectory() as draft:  # so that a failure leaves no half-made course
        Path(draft, "nbgrader_config.py").write_text(CONFIG)
        Path(draft, "submitted").mkdir()
        for notebook in notebooks:
            assignment = Path(draft, "source", notebook.stem)
            assignment.mkdir(parents=True)
            shutil.copyfile(notebook, assignment / notebook.name)
        # The root is spelled out, since the user's own settings may point to another course.
        where = [
            f"--CourseDirectory.root={draft}",
            f"--CourseDirectory.db_url=sqlite:///{Path(draft, 'gradebook.db')}",
        ]
        command = [sys.executable, "-m", "nbgrader", "generate_assignment", "*", *where]
        result = subprocess.run(command, cwd=draft, capture_output=True, text=True)
        if result.returncode:
            raise CourseError(f"nbgrader could not generate the assignments:\n{result.stderr}")
        shutil.copytree(draft, folder, dirs_exist_ok=True)
    return [notebook.stem for notebook in notebooks]
