"""The course as a whole. Running each lesson and comparing its outputs is nbval's job."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import autograd_lab as al

ROOT = Path(__file__).parents[2]
NOTEBOOKS = ROOT / "notebooks"
INDEX = NOTEBOOKS / "00_index.ipynb"
LESSONS = sorted(set(NOTEBOOKS.glob("*.ipynb")) - {INDEX})
ASSIGNMENTS = sorted(NOTEBOOKS.glob("assignments/*.ipynb"))
PUBLIC_OPS = {*al.ops.__all__, *(f"linalg.{name}" for name in al.linalg.__all__)}
MACHINE_PATH = re.compile(
    r"(?<![\w/.])/(?:home|Users|root|tmp|var|usr|opt|work)/|\b[A-Z]:\\\w|site-packages"
)


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def read(path):
    return nbformat.read(path, as_version=4)


def prose(path):
    """A notebook's Markdown, without fenced code, where a comment would pass for a heading."""
    text = "\n\n".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")
    return re.sub(r"(?s)```.*?```", "", text)


def links(path):
    """The files that a notebook links to."""
    text = re.sub(r"(?s)\$\$.*?\$\$|\$[^$\n]*\$|`[^`\n]*`", "", prose(path))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)[^)]*\)", text)
    return [(path.parent / target).resolve() for target in targets]


def sections(text):
    """Each `##` or `###` heading, with its text up to the next heading of its rank or above."""
    for heading in re.finditer(r"(?m)^(#{2,3}) (.*)$", text):
        following = text[heading.end() :]
        yield heading[2], re.split(rf"(?m)^#{{1,{len(heading[1])}}} ", following)[0]


def ops_without_math(text):
    """The public ops that head no section with displayed math that includes a derivative."""
    derived = set()
    for heading, body in sections(text):
        math = " ".join(re.findall(r"(?s)\$\$(.+?)\$\$", body))
        if r"\bar" in math or r"\partial" in math:
            derived.update(re.findall(r"`([\w.]+)`", heading))
    return PUBLIC_OPS - derived


@pytest.fixture(scope="module")
def course():
    return "\n\n".join(map(prose, LESSONS))


def test_every_public_op_has_a_section_with_its_math(course):
    assert ops_without_math(course) == set()


@pytest.mark.parametrize("op", ["exp", "log", "relu", "softmax", "conv2d", "linalg.solve"])
def test_an_op_is_missed_when_its_heading_is_removed(course, op):
    without = re.sub(rf"(?m)^(#+ .*)`{op}`", r"\1", course)
    assert ops_without_math(without) - ops_without_math(course) == {op}


@pytest.mark.parametrize("remainder", ["", "$$y = \\tanh x$$"], ids=["no math", "forward only"])
def test_an_op_is_missed_when_its_math_is_removed(remainder):
    lesson = prose(NOTEBOOKS / "06_activations.ipynb")
    without = lesson.replace(dict(sections(lesson))["`tanh`"], f"\n{remainder}\n")
    assert ops_without_math(without) - ops_without_math(lesson) == {"tanh"}


def test_the_index_links_every_lesson_in_order_and_the_quick_start_first():
    linked = list(dict.fromkeys(links(INDEX)))
    assert linked[0].name == "01_quick_start.ipynb"
    assert [path for path in linked if path.parent == NOTEBOOKS] == LESSONS


def test_the_index_links_every_assignment():
    assert {path for path in links(INDEX) if path.parent != NOTEBOOKS} == set(ASSIGNMENTS)


@each([INDEX, *LESSONS, *ASSIGNMENTS])
def test_links_lead_to_notebooks_that_a_student_has(path):
    assert set(links(path)) <= {INDEX, *LESSONS, *ASSIGNMENTS}


@each(LESSONS[:-1])
def test_a_lesson_links_to_the_next(path):
    assert LESSONS[LESSONS.index(path) + 1] in links(path)


@each(LESSONS)
def test_a_lesson_is_stored_as_one_clean_run_from_top_to_bottom(path):
    # nbval compares nothing in a cell that has no execution count.
    cells = [cell for cell in read(path).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert outputs
    assert not [out for out in outputs if "traceback" in out or out.get("name") == "stderr"]


@each([INDEX, *LESSONS, *ASSIGNMENTS])
def test_a_notebook_holds_no_path_of_the_machine_that_ran_it(path):
    for cell in read(path).cells:
        texts = [cell.source]
        for output in cell.get("outputs", []):
            texts.append(output.get("text", ""))
            texts += [text for kind, text in output.get("data", {}).items() if "text/" in kind]
        assert not MACHINE_PATH.findall("\n".join(texts)), cell.source


def test_nbval_passes_a_copy_of_a_lesson_and_fails_it_when_a_stored_number_is_altered(tmp_path):
    lesson = read(NOTEBOOKS / "03_reverse_and_forward_mode.ipynb")
    nbformat.write(lesson, tmp_path / "unaltered.ipynb")

    # One digit of the published gradient: once where it is printed, and once in a rich output,
    # beside a picture that the sanitizer leaves out.
    cells = [cell for cell in lesson.cells if cell.cell_type == "code"]
    printed = next(n for n, cell in enumerate(cells) if "def reverse_mode" in cell.source)
    drawn = next(n for n, cell in enumerate(cells) if cell.source == "al.trace(L)")
    stream, bundle = cells[printed].outputs[0], cells[drawn].outputs[0].data
    stream.text = stream.text.replace("1.716", "1.717")
    bundle["text/html"] = bundle["text/html"].replace("1.716", "1.717")
    nbformat.write(lesson, tmp_path / "altered.ipynb")

    # The project's own settings switch on nbval and name the sanitizer.
    command = [sys.executable, "-m", "pytest", "-c", "pyproject.toml", f"--rootdir={tmp_path}"]
    command += ["-rA", "--tb=no", "--color=no", tmp_path]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", check=False)

    def verdicts(name):
        return re.findall(rf"(?m)^(PASSED|FAILED) \S*\b{name}\.ipynb::Cell (\d+)", run.stdout)

    assert verdicts("unaltered") == [("PASSED", str(n)) for n in range(len(cells))], run.stdout
    failed = [int(n) for verdict, n in verdicts("altered") if verdict == "FAILED"]
    assert failed == [printed, drawn], run.stdout
