"""The Playground and the op explorer in a real JupyterLab."""

import subprocess
import sys

import nbclient
import nbformat
import pytest

from tests.browser.controls import LAPTOP, Controls
from tests.browser.harness import expect

CELLS = [
    "import autograd_lab as al\nprevious = globals().get('playground')\n"
    "playground = al.Playground()\nplayground",
    "al.OpExplorer(al.square, 1.0)",
    "al.OpExplorer(al.max_pool2d)",
]


@pytest.fixture(scope="module")
def notebook(session_lab):
    notebook = session_lab.open(CELLS, **LAPTOP)
    notebook.run(0)
    yield notebook
    notebook.close()


def press(output, name):
    output.get_by_role("button", name=name).click()


def type_into(slider, value):
    slider.locator(".widget-readout").fill(value)
    slider.locator(".widget-readout").press("Enter")


def test_the_circle_is_solved_and_the_download_repeats_the_run(notebook):
    output = notebook.output(0)
    output.get_by_title("More units in layer 1").click()
    expect(output).to_contain_text("This network has 30")
    press(output, "Run")
    expect(output.get_by_role("button", name="Pause")).to_be_visible()
    output.locator(".playground-learning_rate select").select_option(label="0.1")
    expect(output).to_contain_text("Solved at epoch")
    press(output, "Pause")
    expect(output.get_by_role("button", name="Run")).to_be_visible()
    assert notebook.evaluate("playground.predict([[0, 0], [4, 0]]).tolist()") == [1, 0]

    output.get_by_title("Layer 1, unit 2").click()
    output.get_by_role("spinbutton").first.fill("-2.5")
    output.get_by_role("spinbutton").first.press("Enter")
    output.get_by_role("tab", name="Export").click()
    expect(output).to_contain_text("values[1] = -2.5")
    with notebook.page.expect_download() as download:
        output.get_by_role("link", name="playground.py").click()
    names = {}
    exec(download.value.path().read_text(), names)
    weights = "[p.value.tolist() for p in model.parameters()]"
    assert eval(weights, names) == notebook.evaluate(weights.replace("model", "playground.model"))


def test_it_fits_a_laptop_and_running_the_cell_again_stops_the_old_loop(notebook):
    output = notebook.output(0)
    pictures = (output.locator(f"svg[aria-label^={n}]") for n in ("network", "prediction", "loss"))
    Controls(output).fit_the_window(*pictures)
    press(output, "Run")
    expect(output.get_by_role("button", name="Pause")).to_be_visible()
    notebook.run(0)
    assert notebook.evaluate("previous.view.live.running") is False


def test_looking_at_neurons_changes_nothing(lab):
    notebook = lab.open(
        [
            "import autograd_lab as al\nrun = al.Playground(init='tiny', layers=[8, 8])\n"
            "run.set_weight(0, 0, 0, 3.2)\nrun"
        ]
    )
    notebook.run(0)
    output, widget = notebook.output(0), Controls(notebook.output(0))
    boxes = output.get_by_role("spinbutton")

    def look_around():
        for unit in (1, 2, 3):
            for layer, count in ((2, 9), (1, 3)):
                output.get_by_title(f"Layer {layer}, unit {unit}").click()
                expect(boxes).to_have_count(count)
                boxes.last.focus()

    script = notebook.evaluate("run.code()")
    look_around()
    output.get_by_title("Layer 1, unit 1").click()
    expect(boxes.nth(1)).to_have_value("3.2")
    assert notebook.evaluate("run.code()") == script
    widget.button("Run").click()
    look_around()
    widget.pause()
    assert notebook.evaluate("run.trainer.steps > 0 and run.code().count('.value = ')") == 1
    expect(output.get_by_role("alert")).to_have_count(0)

    before = boxes.first.input_value()  # a drag still counts
    bias = output.locator(".widget-hslider", has_text="bias")
    bias.locator(".noUi-handle, .ui-slider-handle").drag_to(boxes.first)
    expect(boxes.first).to_have_value("3")
    assert before != "3" and notebook.evaluate("run.layers[0].bias.value[2].item()") == 3


def test_the_explorer_moves_its_tangent_and_picks_an_output(notebook):
    notebook.run(1)
    type_into(notebook.output(1).locator(".widget-hslider"), "-3")
    expect(notebook.output(1)).to_contain_text("the value is 9 and the slope is -6")
    expect(notebook.output(1).locator("math:visible")).not_to_have_count(0)
    notebook.run(2)
    press(notebook.output(2), "0,0,1,0")
    expect(notebook.output(2)).to_contain_text("y[0,0,1,0] reaches 1 of 16")


def test_stored_widgets_pass_strict_nbval_and_show_a_picture_with_no_kernel(lab, tmp_path):
    stored = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS)])
    nbclient.execute(stored, store_widget_state=False)
    nbformat.write(stored, path := tmp_path / "stored.ipynb")
    command = [sys.executable, "-m", "pytest", "-q", "--nbval", "--nbval-current-env", path.name]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in result.stdout, result.stdout
    reader = lab.open(path, trusted=False)
    expect(reader.output(0).get_by_alt_text("network")).to_be_visible()
    expect(reader.output(1).get_by_alt_text("slope by x")).to_be_visible()
