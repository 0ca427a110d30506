"""Students run cells again and out of order, and a cell must then say what it said at first.

A cell that is slow, or that varies on purpose, is left out by the tag `skip-rerun`.
"""

import ast
import contextlib
import io
import re
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

# The quick start is one training run, which each of its cells takes further.
_INDEX, _QUICK_START, *LESSONS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
# These download weights, so tests/pretrained runs them.
PRETRAINED = [path for path in LESSONS if path.stem in ("26_inside_gpt2", "27_pretrained_resnet")]
CHECK = re.compile(r"gradcheck|check_gradient|allclose|isclose|array_equal|except ")


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def read_cells(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


def is_skipped(cell):
    return "skip-rerun" in cell.metadata.get("tags", [])


def answers(path):
    """The code in the answers to a lesson's exercises."""
    text = "\n".join(cell.source for cell in read_cells(path, "markdown"))
    folded = "\n".join(re.findall(r"(?s)<details>.*?</details>", text))
    return re.findall(r"(?s)```python\n(.*?)```", folded)


def run(source, names):
    """What a cell prints, and what its last line shows. No kernel is started, to save time."""
    module = ast.parse(source)
    last = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else ast.parse("None")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(module, "<cell>", "exec"), names)
        result = eval(ast.unparse(last), names)
    shown, _ = DisplayFormatter().format(result, include=["text/plain", "text/html"])
    return printed.getvalue(), shown.get("text/plain"), shown.get("text/html")


@pytest.fixture
def names(monkeypatch):
    """A new notebook's variables. Its plots and print options do not outlast the test."""
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    with np.printoptions():
        yield {"__name__": "__main__"}


def check_reruns(path, names):
    cells = read_cells(path, "code")
    at_first = [run(cell.source, names) for cell in cells]
    for answer in answers(path):
        run(answer, names)
    after_run_all = names.copy()

    for cell, expected in zip(cells, at_first):
        if not is_skipped(cell):
            names.update(after_run_all)  # or the cells above would have set the stage again
            assert run(cell.source, names) == expected, f"after Run All:\n{cell.source}"
            assert run(cell.source, names) == expected, f"run twice:\n{cell.source}"


@pytest.mark.slow
@each([path for path in LESSONS if path not in PRETRAINED])
def test_a_cell_says_the_same_after_run_all_and_when_run_twice(path, names):
    check_reruns(path, names)


@each(LESSONS)
def test_no_checking_cell_is_left_out(path):
    for cell in filter(is_skipped, read_cells(path, "code")):
        printed = "".join(output.get("text", "") for output in cell.outputs)
        assert not CHECK.search(cell.source), cell.source
        assert not re.search(r"\b(True|False)\b", printed), cell.source
