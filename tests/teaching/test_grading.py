"""A teacher's whole round with the real nbgrader: set up, collect, grade and export."""

import shutil

import nbformat
import pytest
from nbgrader.api import Gradebook

from autograd_lab import cli
from autograd_lab.course import files
from autograd_lab.course.files import CourseError
from autograd_lab.course.teaching import student_version, write_student_versions
from tests.course.solutions import NAMES, SECOND, SOURCES, answers
from tests.teaching.classroom import errors, exported, filled_in, hand_in, nbgrader

# For each assignment: (right code, what a student wrote, the checks that fail, words in the first).
# Each has a slip, a short cut through the engine, and an answer that fits only some inputs.
MISTAKES = {
    "a1_scalar_autograd": [
        ("1 - t * t", "float(al.grad(al.tanh)(a.data))", ["functions"], "yours to write"),
        ("parent.grad +=", "parent.grad =", ["backward", "hard-graphs", "descend"], "overwriting"),
        ("n * a.data ** (n - 1)", "n * a.data**2", ["products"], "is wrong"),
    ],
    "a2_backward_rules": [
        ("grad @ b.T,", "grad @ b,", ["matmul"], "transpos"),
        ("np.add.at(d_table, indices, grad)", "d_table[indices] += grad", ["take"], "overwriting"),
        (
            "output * (1 - output)",
            "al.grad(lambda x: al.sigmoid(x).sum())(x)",
            ["elementwise"],
            "yours to write",
        ),
        ("output).sum(axis=-1,", "output).sum(axis=min(1, x.ndim - 1),", ["softmax"], "is wrong"),
    ],
    "a3_batch_norm_by_hand": [
        ("d_mean = -d_centered", "d_mean = d_centered", ["mean"], "sign"),
        ("-0.5 * scale**3", "-0.5 * al.power(scale, 3).value", ["variance"], "yours to write"),
        ("[labels]) / len(p)", "[labels]) / 5", ["loss", "whole"], "constant factor"),
    ],
    "a4_optimizers": [
        ("p.grad = None", "pass", ["train-step", "target"], "gradients cleared"),
        ("self.beta * v + g", "al.add(self.beta * v, g).value", ["momentum"], "yours to write"),
        ("(1 - self.beta2**self.t)", "(1 - 0.999**self.t)", ["adam"], "After step 1"),
    ],
    "a5_compiler": [
        ('raise ValueError("the program has a cycle")', "pass", ["cycles"], "is a cycle"),
        ("free[done.size].append(plan[done.output])", "pass", ["plan"], "safe, but has 4"),
        (
            "needed.update(step.inputs)",
            "needed.update(step.inputs[:2])",
            ["dead-steps"],
            "You dropped",
        ),
    ],
    "a6_branch_and_prune": [
        (
            "al.merge(large(hard), easy)",
            "al.where(sure, guess, large(x))",
            ["early-exit"],
            "should run",
        ),
        (
            "nn.SparseLinear(weight * magnitude_mask(weight, sparsity), layer.bias.value)",
            "nn.prune(layer, sparsity)",
            ["shrink"],
            "called prune",
        ),
        (
            "np.zeros((len(x), outputs))",
            "np.zeros((len(x), max(rows) + 1))",
            ["sparse-forward"],
            "shape",
        ),
    ],
    "a7_lstm_backward": [
        ("(1 - s.h**2)", "al.grad(lambda z: al.tanh(z).sum())(s.z)", ["rnn"], "yours to write"),
        ("total + term for", "term for", ["time"], "d_w_x"),
        ("np.where(real, d_c_prev, d_c)", "d_c_prev", ["padding"], "reads c_last"),
    ],
    "a8_attention_cache": [
        ("2 * layers * tokens", "al.multiply(2, layers).item() * tokens", ["size"], "yours to"),
        ("scores.max(axis=2, keepdims=True)", "0", ["attend"], "not finite"),
        ("if len(text) > gpt.context", "if True", ["generate", "window"], "only once"),
    ],
    "a9_compiler_pass": [
        (
            "2 * step.output.size * step.inputs[0].shape[-1]",
            "step.op.flops(step.output, *step.inputs)",
            ["cost"],
            "called flops",
        ),
        ("step.op.pure and ", "", ["fixed"], "random draw"),
        (" or s.ndim > 1", "", ["scale"], "for each row"),
    ],
}


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher") / "spring term"
    cli.main(["course", str(folder)])
    for name in NAMES:
        slips = [mistake[:2] for mistake in MISTAKES.get(name, [])]
        hand_in(folder, "solved", name, filled_in(folder, name, answers(name)))
        hand_in(folder, "second", name, filled_in(folder, name, SECOND.get(name, {})))
        hand_in(folder, "blank", name, filled_in(folder, name, {}))
        hand_in(folder, "mistaken", name, filled_in(folder, name, answers(name, *slips)))
    nbgrader(folder, "autograde", "*")
    nbgrader(folder, "export")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_the_solutions_earn_full_marks_and_every_cell_runs(course, name):
    assert errors(course, "solved", name) == {}
    score, most = exported(course, "solved", name)
    assert score == most > 0


@pytest.mark.parametrize("name", SECOND)
def test_a_solution_in_another_style_earns_full_marks(course, name):
    assert errors(course, "second", name) == {}
    assert exported(course, "second", name) == (20, 20)


@pytest.mark.parametrize("name", NAMES)
def test_a_blank_earns_nothing(course, name):
    assert exported(course, "blank", name)[0] == 0


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_cost_their_own_points_and_are_explained(course, name):
    failing = {f"test-{check}" for _, _, checks, _ in MISTAKES[name] for check in checks}
    with Gradebook(f"sqlite:///{course / 'gradebook.db'}") as gradebook:
        grades = gradebook.find_submission_notebook(name, name, "mistaken").grades
        assert {grade.name for grade in grades if grade.score == 0} == failing
        left = sum(grade.max_score for grade in grades if grade.name not in failing)
    assert exported(course, "mistaken", name)[0] == left > 0
    for _, _, checks, words in MISTAKES[name]:
        message = errors(course, "mistaken", name)[f"test-{checks[0]}"]
        assert message.startswith("AssertionError") and words in message


@pytest.mark.parametrize("name", NAMES)
def test_the_shipped_student_version_is_what_nbgrader_releases(course, name):
    shipped = SOURCES.parent / f"{name}.ipynb"
    advice = "run `autograd-lab assignments --overwrite`"
    assert shipped.read_text("utf-8") == student_version(SOURCES / shipped.name), advice
    released = nbformat.read(course / "release" / name / shipped.name, as_version=4)
    assert nbformat.read(shipped, as_version=4).cells == released.cells


def test_a_course_in_use_is_left_alone(course):
    before = (course / "gradebook.db").read_bytes()
    with pytest.raises(SystemExit, match="already in use"):
        cli.main(["course", str(course)])
    assert (course / "gradebook.db").read_bytes() == before


def test_answers_in_a_student_version_are_replaced_only_on_request(tmp_path):
    sources = shutil.copytree(SOURCES, tmp_path / "source")
    first, *_ = write_student_versions(sources)
    first.write_text("my answers")
    with pytest.raises(CourseError, match=first.name):
        write_student_versions(sources)
    assert first.read_text() == "my answers"
    assert write_student_versions(sources, overwrite=True) == [first]


def test_a_broken_source_is_named_and_leaves_no_course(tmp_path, monkeypatch):
    sources = tmp_path / "notebooks" / files.SOURCES
    sources.mkdir(parents=True)
    cell = nbformat.v4.new_code_cell("### BEGIN SOLUTION\nx = 1")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), sources / "broken.ipynb")
    monkeypatch.chdir(tmp_path)
    for command in (["assignments"], ["course", "spring"]):
        with pytest.raises(SystemExit, match="broken"):
            cli.main(command)
    assert not (tmp_path / "spring").exists()
