"""A student's folder of notebooks: fills it and renews it, without losing anyone's work."""

from __future__ import annotations

import datetime
import hashlib
import itertools
import json
from pathlib import Path

from autograd_lab.course.files import CourseError, student_files

# The hash that each file had when it was copied. It tells an old lesson from an edited one.
RECORD = ".autograd-lab.json"


class Copies:
    """The copies in `folder` of the shipped `notebooks`. All paths are relative to those two."""

    def __init__(self, notebooks: Path, folder: Path) -> None:
        self.notebooks, self.folder = notebooks, folder
        self.shipped = {file: _hash(notebooks / file) for file in student_files(notebooks)}
        if not self.shipped:
            raise CourseError(f"there are no notebooks in {notebooks}. Install the package again.")
        for parent in sorted({(folder / file).parent for file in self.shipped} | {folder}):
            if parent.exists() and not parent.is_dir():
                raise CourseError(
                    f"{parent} is a file, where a folder is needed. Name another folder."
                )
        self.origins = _read_record(folder / RECORD)

    def add_missing(self) -> tuple[list[Path], list[Path]]:
        """Copy the files that the folder lacks. Returns those copied and those left alone."""
        copied: list[Path] = []
        kept: list[Path] = []
        for file in self.shipped:
            is_new = _create(self.folder / file, (self.notebooks / file).read_bytes())
            (copied if is_new else kept).append(file)
        fresh = {file: new for file, new in self.shipped.items() if self._is_unchanged(file)}
        if self.origins | fresh != self.origins:
            self.origins |= fresh
            record = {file.as_posix(): origin for file, origin in self.origins.items()}
            (self.folder / RECORD).write_text(json.dumps(record, indent=1))
        return copied, kept

    def outdated(self) -> list[Path]:
        """The copies that were made from another version than the one that is shipped."""
        return [
            file
            for file, new in self.shipped.items()
            if (self.folder / file).is_file()
            and self.origins.get(file) != new
            and not self._is_unchanged(file)
        ]

    def replaceable(self) -> list[Path]:
        """An assignment with answers stays, or the student might hand in an empty one."""
        return [file for file in self.outdated() if not self._holds_answers(file)]

    def move_to_backup(self, files: list[Path]) -> Path:
        """Move the files to a new folder, and return it."""
        stem = f"backup-{datetime.date.today()}"
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        backup = next(self.folder / name for name in names if not (self.folder / name).exists())
        for file in files:
            (backup / file).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / file).rename(backup / file)
        return backup

    def _is_unchanged(self, file: Path) -> bool:
        return (self.folder / file).is_file() and _hash(self.folder / file) == self.shipped[file]

    def _holds_answers(self, file: Path) -> bool:
        is_as_copied = _hash(self.folder / file) == self.origins.get(file)
        if is_as_copied or not file.match("assignments/*.ipynb"):
            return False
        try:
            return _answers(self.folder / file) != _answers(self.notebooks / file)
        except (ValueError, KeyError):  # damaged, so nobody knows what it holds
            return True


def _answers(path: Path) -> list[str]:
    cells = json.loads(path.read_bytes())["cells"]
    return [
        "".join(c["source"]) for c in cells if c["metadata"].get("nbgrader", {}).get("solution")
    ]


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _read_record(path: Path) -> dict[Path, str]:
    try:
        return {Path(file): origin for file, origin in json.loads(path.read_bytes()).items()}
    except (FileNotFoundError, ValueError):  # then every copy that differs counts as outdated
        return {}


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
