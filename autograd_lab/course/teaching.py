"""Turns the assignments' sources into student versions, and into a course. It needs nbgrader."""

from __future__ import annotations

import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat

from autograd_lab.course.files import CourseError

CONFIG = """\
# nbgrader reads this file when it is run in this folder.
from autograd_lab.course.submissions import configure

c = get_config()

# Split, copied or deleted cells cost no marks, and neither do warnings.
configure(c)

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
        _generate(Path(draft), "*")
        shutil.copytree(draft, folder, dirs_exist_ok=True)
    return [notebook.stem for notebook in notebooks]


def release(course: Path, name: str) -> list[str]:
    """Generate one assignment of a course again. Returns the students who must be graded again.

    nbgrader deletes the old release before it learns whether it can make the new one, and it
    cannot once a graded assignment has gained or lost a cell. So try it on a copy first.
    """
    source = course / "source" / name
    if not (course / "gradebook.db").is_file():
        raise CourseError(f"{course} has no gradebook.db. Run this command in the course's folder.")
    if name not in [path.parent.name for path in course.glob("source/*/*.ipynb")]:
        raise CourseError(f"there is no notebook in {source}.")
    with tempfile.TemporaryDirectory() as draft:
        shutil.copytree(source, Path(draft, "source", name))
        shutil.copy(course / "nbgrader_config.py", draft)
        _generate(Path(draft), name)
        with _gradebook(Path(draft)) as gradebook:
            new_cells = _cells(gradebook.find_assignment(name))
    with _gradebook(course) as gradebook:
        old = next((found for found in gradebook.assignments if found.name == name), None)
        students = sorted(submission.student.id for submission in old.submissions) if old else []
        if students and _cells(old) != new_cells:
            _require_only_automatic_marks(old)
            for student in students:
                gradebook.remove_submission(name, student)
    _generate(course, name)
    return students


def _require_only_automatic_marks(assignment: Any) -> None:
    def has_teachers_work(submission: Any) -> bool:
        return submission.extension is not None or any(
            any(g.manual_score is not None or g.extra_credit for g in notebook.grades)
            or any(comment.manual_comment for comment in notebook.comments)
            for notebook in submission.notebooks
        )

    if students := sorted(s.student.id for s in assignment.submissions if has_teachers_work(s)):
        raise CourseError(
            f"{assignment.name} has gained or lost cells, so its marks would start afresh, but you "
            f"entered marks, comments or extensions for {', '.join(students)}. Nothing was "
            "changed. Keep to the cells that it had, or release it under a new name."
        )


def _cells(assignment: Any) -> set[tuple[str, str, str]]:
    return {
        (notebook.name, kind, cell.name)
        for notebook in assignment.notebooks
        for kind in ("source_cells", "grade_cells", "solution_cells", "task_cells")
        for cell in getattr(notebook, kind)
    }


def _database(course: Path) -> str:
    return f"sqlite:///{course / 'gradebook.db'}"


def _gradebook(course: Path) -> Any:
    return importlib.import_module("nbgrader.api").Gradebook(_database(course))


def _generate(course: Path, name: str) -> None:
    # The root is spelled out, since the user's own settings may point to another course.
    where = [f"--CourseDirectory.root={course}", f"--CourseDirectory.db_url={_database(course)}"]
    command = [sys.executable, "-m", "nbgrader", "generate_assignment", name, "--force", *where]
    result = subprocess.run(command, cwd=course, capture_output=True, text=True)
    if result.returncode:
        raise CourseError(f"nbgrader could not generate the student version:\n{result.stderr}")
