"""The `autograd-lab` command."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autograd_lab.course import files
from autograd_lab.course.copies import Copies
from autograd_lab.course.files import CourseError
from autograd_lab.version import __version__

# In the home folder, so that a student finds yesterday's work from wherever they start.
DEFAULT_FOLDER = "~/autograd-lab-notebooks"
LAB_FLAGS = ("--no-browser", "--allow-root", "--debug", "-y")  # the usual ones that take no value


def start(options: argparse.Namespace) -> None:
    lab = None if options.copy_only else _load("jupyterlab.labapp", extra="lab")
    folder = _folder(options.folder or DEFAULT_FOLDER)
    copies = Copies(files.shipped_notebooks(), folder)
    if options.refresh and (old := copies.replaceable()):
        backup = copies.move_to_backup(old)
        _print_list(f"Moved to {backup}, with any changes that you made:", old)
    copied, kept = copies.add_missing()
    print(f"Your notebooks are in {folder} ({len(copied)} new, {len(kept)} left as they were).")
    if old := copies.replaceable():
        _print_list("These are from another version of autograd_lab:", old)
        print(
            "Run this command with --refresh to move them to a backup folder and get the new ones."
        )
    if answered := [file for file in copies.outdated() if file not in old]:
        _print_list("These assignments have a new version, but yours hold your answers:", answered)
    if answered or (kept and not old):
        print("For a fresh copy of one, rename it and run this command again.")
    sys.stdout.flush()
    if lab is not None:
        where = [f"--ServerApp.root_dir={folder}", f"--LabApp.default_url=/lab/tree/{files.INDEX}"]
        lab.main([*where, *options.for_lab])


def course(options: argparse.Namespace) -> None:
    sources, folder = files.find_sources(), _folder(options.folder)
    names = _teaching().create_course(sources, folder)
    _print_list(f"{folder} is an nbgrader course with these assignments:", names)
    print("Hand out release/. Keep the rest private: it holds the solutions and hidden tests.")


def release(options: argparse.Namespace) -> None:
    graded = _teaching().release(Path.cwd(), options.name)
    print(f"The student version is in {Path('release', options.name)}.")
    if graded:
        print(f"The marks are out of date. Run: nbgrader autograde {options.name} --force")


def assignments(options: argparse.Namespace) -> None:
    sources = files.find_sources()
    written = _teaching().write_student_versions(sources, options.overwrite)
    print("\n".join(f"Wrote {path}" for path in written) or "The student versions are up to date.")


def _print_list(heading: str, items: Sequence[object]) -> None:
    print(heading, *items, sep="\n  ")


def _folder(name: str) -> Path:
    return Path(name).expanduser().resolve()


def _teaching() -> Any:
    _load("nbgrader", extra="teach")
    return _load("autograd_lab.course.teaching", extra="teach")


def _load(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise CourseError(
            f"this command needs {error.name}, which comes with the `{extra}` extra. "
            f'In a clone, run: pip install ".[{extra}]"'
        ) from error


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="autograd-lab", description="Learn, or teach, how neural networks compute."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser(
        "start",
        help="copy the lessons and assignments to a folder, and open JupyterLab there",
        description="Copy the notebooks that DIR lacks, and open JupyterLab on their index. "
        "No file is ever overwritten.",
        epilog="Other options go to JupyterLab, such as --no-browser and --port=8890.",
        allow_abbrev=False,
    )
    command.add_argument("folder", nargs="?", metavar="DIR", help=f"default: {DEFAULT_FOLDER}")
    command.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    command.add_argument(
        "--refresh",
        action="store_true",
        help="after an upgrade, move the old lessons to a backup folder and bring the new ones",
    )
    command.set_defaults(run=start)

    command = commands.add_parser("course", help="set up an nbgrader course (run it in a clone)")
    command.add_argument("folder", metavar="DIR", help="a new or an empty folder")
    command.set_defaults(run=course)

    command = commands.add_parser(
        "release",
        help="make the student version of a new or edited assignment (run it in a course)",
    )
    command.add_argument("name", metavar="NAME", help="a folder in source/")
    command.set_defaults(run=release)

    command = commands.add_parser(
        "assignments", help="make a clone's student versions from the assignments' sources"
    )
    command.add_argument("--overwrite", action="store_true", help="replace those that differ")
    command.set_defaults(run=assignments)
    return parser


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = make_parser()
    options, others = parser.parse_known_args(arguments)
    if options.run is not start or options.copy_only or (others and others[0][:1] != "-"):
        options, others = parser.parse_args(arguments), []  # refuses what it does not know
    elif options.folder is not None:
        position = arguments.index(options.folder, 1)
        before = arguments[position - 1]
        if before in others and "=" not in before and before not in LAB_FLAGS:
            # In `start --port 8890`, that word is no folder: it belongs to JupyterLab's option.
            rest = [f"{before}={options.folder}", *arguments[position + 1 :]]
            return parse([*arguments[: position - 1], *rest])
    options.for_lab = others
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(list(sys.argv[1:] if arguments is None else arguments))
    try:
        options.run(options)
    except (CourseError, OSError) as error:
        sys.exit(f"autograd-lab: {error}")
