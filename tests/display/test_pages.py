import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.display import arrays, markup
from autograd_lab.display.memory_chart import bytes_in_use
from tests.display.things import AWKWARD, Page, X, Y, classifier, everything, page, words

SAFE_TAGS = {"div", "span", "b", "img", "details", "summary"}
SAFE_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
MATHML = r"<math .*?<annotation-xml[^>]*>|</annotation-xml></semantics></math>"  # but for its LaTeX


@pytest.fixture(scope="module")
def shown():
    return {kind: thing._repr_mimebundle_() for kind, thing in everything(AWKWARD).items()}


def test_everything_has_a_plain_form_and_html_that_an_untrusted_notebook_keeps(shown):
    for kind, forms in shown.items():
        assert set(forms) == {"text/plain", "text/html"}, kind
        assert forms["text/plain"] and " at 0x" not in forms["text/plain"], kind
        assert set(Page(re.sub(MATHML, "", forms["text/html"])).tags) <= SAFE_TAGS, kind
        assert len(forms["text/html"]) < 150_000, kind


def test_an_awkward_name_stays_text_in_html_and_in_drawings(shown):
    spelled = AWKWARD.replace("\n", "\\n")
    for kind in ("placeholder", "large tensor", "custom op", "module", "graph", "scalar trace"):
        assert spelled in Page(shown[kind]["text/html"]).text, kind
    for kind in ("graph", "circuit", "view", "program", "scalar trace"):
        drawn = words(Page(shown[kind]["text/html"]).svgs[0])
        assert any(spelled in piece for piece in drawn), kind
    for kind, forms in shown.items():
        assert '<b>&amp;"' not in forms["text/html"], kind
        assert not any("$x$" in piece for piece in Page(forms["text/html"]).pieces), kind


def test_output_is_the_same_in_another_process_and_nothing_is_printed():
    script = (
        "import autograd_lab as al, json; from tests.display.things import everything; al.seed(0)\n"
        "print(json.dumps([thing._repr_mimebundle_() for thing in everything().values()]))"
    )
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        for seed in "12"
    ]
    (first, errors), (second, _) = (run.communicate() for run in runs)
    assert errors == b""
    assert len(first) > 100_000 and first == second


def test_showing_changes_no_weight_statistic_gradient_or_random_number():
    model, graph, program = classifier(nn.Linear(8, 3), nn.BatchNorm1d(3), nn.Dropout(0.5))
    eager, before = model(X).sum(), model.state_dict()
    al.seed(3)
    expected = al.dropout(np.ones(50), 0.5).value
    al.seed(3)
    for thing in (
        model,
        graph,
        program,
        program.optimizer,
        al.Graph(eager),
        al.dropout,
        al.batch_norm,
    ):
        page(thing)
    page(program.trace(X, Y).profile(repeats=2))
    assert np.array_equal(al.dropout(np.ones(50), 0.5).value, expected)
    assert all(np.array_equal(array, before[name]) for name, array in model.state_dict().items())
    assert all(weight.grad is None for weight in model.parameters())


def test_ipython_gives_the_source_as_its_own_plain_form():
    source = classifier()[2].schedule().source
    forms, _ = DisplayFormatter().format(source)
    assert forms["text/plain"].strip() == source.strip()
    assert Page(forms["text/html"]).text == source.strip()


def test_a_small_tensor_is_typeset_beside_its_gradient_and_says_what_made_it():
    y = al.parameter([[1.0, -2.5]], "w") * 3
    al.square(y).sum().backward()
    text = page(y).text
    assert "3 & -7.5" in text and "6 & -15" in text and "made by multiply(w, 3)" in text


def test_only_a_drawing_needs_pygraphviz():
    script = (
        "import sys; sys.modules['pygraphviz'] = None; import autograd_lab as al\n"
        "for thing in (al.tensor([[1, 2]]), al.tensor([0.5] * 200), al.tanh, al.nn.Linear(2, 2)):\n"
        "    thing._repr_mimebundle_()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,), (700,), (700, 1), (2, 2, 2), (3,) * 7])
@pytest.mark.parametrize("fill", [True, 7, np.float16(6e4), np.nan, -np.inf, 1e308])
@pytest.mark.filterwarnings("error")
def test_any_array_shows_without_a_warning(shape, fill):
    shown = page(al.tensor(np.full(shape, fill)))
    assert ("img" in shown.tags) == (np.prod(shape) > 100)


def test_statistics_cover_every_element_and_count_the_nonfinite_apart():
    array = np.random.default_rng(0).normal(3, 2, 2 * arrays.CHUNK + 5) + np.arange(
        2 * arrays.CHUNK + 5
    )
    array[[1, -1, 7]] = np.nan, np.inf, 0
    finite = array[np.isfinite(array)]
    expected = (finite.min(), finite.max(), finite.mean(), finite.std(), 1, 2)
    assert arrays.statistics(array) == pytest.approx(expected)
    assert "2 NaN or ∞" in page(al.tensor(array)).text


def test_a_module_counts_each_parameter_once_and_marks_the_frozen():
    shared = nn.Linear(4, 4)
    model = nn.Sequential(shared, nn.Sequential(nn.Linear(4, 2)), shared)
    shared.bias.requires_grad = False
    text = page(model).text
    assert "30 parameters · 4 frozen" in text and "weight 4×4, bias 4 (frozen)" in text


def test_an_optimizer_prints_the_rule_that_it_runs():
    text = page(optim.SGD([al.parameter(1.0)], lr=0.5, momentum=0.99999)).text
    assert r"\mathrm{velocity} \leftarrow 0.99999 \cdot \mathrm{velocity} + g" in text
    assert r"w \leftarrow w - \mathrm{lr} \cdot \mathrm{velocity}" in text and "lr = 0.5" in text


def test_a_schedule_lists_every_step_and_every_pass():
    schedule = classifier()[2].schedule()
    text = page(schedule).text
    assert all(f"{step.number} {step.phase}{step.output.name} = " in text for step in schedule)
    assert all(each.reason in text for each in schedule.passes if each.changed)
    assert f"peak {markup.byte_size(schedule.peak_bytes)}" in text


def test_bytes_in_use_counts_a_buffer_once_while_any_value_in_it_is_needed():
    plan = classifier()[2].schedule().memory_plan
    for step, used in enumerate(bytes_in_use(plan), 1):
        busy = {life.buffer for life in plan.lifetimes if life.first <= step <= life.last}
        assert used == sum(plan.buffer_sizes[buffer] for buffer in busy)


def test_a_data_set_shows_its_credit(shown):
    assert al.datasets.digits().credit in Page(shown["images"]["text/html"]).text


def test_large_things_stay_small():
    layers = [layer for _ in range(260) for layer in (nn.Linear(8, 8), nn.Tanh())]
    model, graph, program = classifier(*layers)
    schedule, wide = program.schedule(), al.stack([al.tensor(float(i)) for i in range(2000)])
    things = [model, graph, program, schedule, schedule.source, schedule.memory_plan, wide]
    things += [al.Graph(wide), al.trace(wide), al.tensor(np.zeros((7,) * 7, np.float32))]
    for thing in things:
        forms = thing._repr_mimebundle_()
        assert sum(map(len, forms.values())) < 200_000, type(thing)
    assert re.search(r"and [\d,]+ more layers", page(model).text)


def test_a_program_that_cannot_step_shows_its_graph_and_why():
    model, _, program = classifier()
    for weight in model.parameters():
        weight.requires_grad = False
    shown = page(program)
    assert "no step schedule" in shown.text and "cross_entropy" in words(shown.svgs[0])
