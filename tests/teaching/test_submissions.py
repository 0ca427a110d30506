"""Whatever a student does to the cells, the mark is that of the answers, and the class goes on."""

import copy

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell

from autograd_lab import cli
from tests.course.solutions import answers
from tests.teaching.classroom import exported, filled_in, hand_in, nbgrader

NAME = "a1_scalar_autograd"


def place(cells, name):
    return [cell.id for cell in cells].index(name)


def duplicate(cells, name, source=None):
    """As in JupyterLab, the copy has the same metadata and a new id."""
    twin = copy.deepcopy(cells[place(cells, name)])
    twin.id, twin.source = f"{name}-copy", source or twin.source
    cells.insert(place(cells, name) + 1, twin)


def split(cells, name, before):
    cell = cells[place(cells, name)]
    cut = cell.source.index(before)
    cell.source, rest = cell.source[:cut].rstrip(), cell.source[cut:]
    duplicate(cells, name, rest)


def delete(cells, *names):
    cells[:] = [cell for cell in cells if cell.id not in names]


def split_cells(cells, blank):
    split(cells, "functions", before="def tanh")
    split(cells, "order", before="    while stack")
    split(cells, "check-op", before="def check_op")


def copied_cells(cells, blank):
    for name in ("setup", "products", "test-order"):
        duplicate(cells, name)
    duplicate(cells, "descend", blank[place(blank, "descend")].source)


def corrected_copy(cells, blank):
    duplicate(cells, "backward")
    cells[place(cells, "backward")].source = "def backward(output): pass"


def deleted_cells(cells, blank):
    delete(cells, "setup", "check-op", "test-products", "test-order", "test-backward")
    delete(cells, "test-hard-graphs", "test-descend")


def own_cells(cells, blank):
    for name in ("products", "descend"):
        cells[place(cells, name)] = new_code_cell(cells[place(cells, name)].source)
    delete(cells, "test-products")


def no_metadata(cells, blank):
    for cell in cells:
        cell.metadata = {}


def odd_cells(cells, blank):
    answer = cells[place(cells, "order")]
    cells[place(cells, "order")] = new_markdown_cell(answer.source, metadata=answer.metadata)
    cells[place(cells, "products")].metadata.nbgrader.schema_version = 1
    cells.insert(3, new_code_cell("1 / 0", metadata={"nbgrader": {}}))
    duplicate(cells, "descend", "from_another_assignment = True")
    cells[place(cells, "descend-copy")].metadata.nbgrader.grade_id = "momentum"


def noisy_answer(cells, blank):
    cell = cells[place(cells, "functions")]
    noise = "np.log(0); print(file=__import__('sys').stderr); "
    cell.source = cell.source.replace("t = math.tanh", f"{noise}t = math.tanh")


def wrong_and_unchecked(cells, blank):
    """Neither deleting a check, nor emptying it, nor tagging it earns its points."""
    for name in ("functions", "descend"):
        cells[place(cells, name)].source = ""
    delete(cells, "test-functions")
    cells[place(cells, "test-descend")].source = ""
    cells[place(cells, "test-descend")].metadata.tags = ["skip-execution"]


RIGHT = [
    split_cells,
    copied_cells,
    corrected_copy,
    deleted_cells,
    own_cells,
    no_metadata,
    odd_cells,
    noisy_answer,
]
UNGRADABLE = ["a_crash", "a_damaged_file", "a_wrong_name"]  # their names sort first


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    course = tmp_path_factory.mktemp("teacher") / "course"
    cli.main(["course", str(course)])
    for change in [*RIGHT, wrong_and_unchecked]:
        notebook = filled_in(course, NAME, answers(NAME))
        change(notebook.cells, filled_in(course, NAME, {}).cells)
        hand_in(course, change.__name__, NAME, notebook)

    crash = filled_in(course, NAME, {"order": "import os; os._exit(1)"})
    paths = [hand_in(course, student, NAME, crash) for student in UNGRADABLE]
    paths[1].write_text(nbformat.writes(crash)[:500])
    paths[2].rename(paths[2].with_stem(f"{NAME} (1)"))

    log = nbgrader(course, "autograde", NAME, may_fail=True)
    nbgrader(course, "export")
    return course, log


@pytest.mark.parametrize("student", [change.__name__ for change in RIGHT])
def test_right_answers_earn_full_marks(graded, student):
    assert exported(graded[0], student, NAME) == (20, 20)


def test_a_check_cannot_be_got_rid_of(graded):
    assert exported(graded[0], "wrong_and_unchecked", NAME) == (14, 20)


def test_only_those_who_cannot_be_graded_are_named(graded):
    course, log = graded
    named = [line.split("'")[-2] for line in log.splitlines() if "' for student '" in line]
    assert named == UNGRADABLE
    assert all(exported(course, student, NAME)[0] == 0 for student in UNGRADABLE)


def test_everyone_who_was_graded_gets_feedback(graded):
    course, _ = graded
    nbgrader(course, "generate_feedback", NAME)
    assert len(list(course.glob(f"feedback/*/{NAME}/{NAME}.html"))) == len(RIGHT) + 1
