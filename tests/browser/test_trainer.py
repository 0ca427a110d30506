"""The Trainer in a real JupyterLab. The tests share a kernel, and each makes a new trainer."""

import nbformat
import pytest

from tests.browser.controls import LAPTOP, Controls
from tests.browser.harness import expect
from tests.training.programs import MAIN_JOB

BUILD = f'previous = globals().get("trainer"){MAIN_JOB}trainer'
WEIGHTS = "[p.value.tolist() for p in model.parameters()]"


@pytest.fixture(scope="module")
def notebook(session_lab):
    notebook = session_lab.open([BUILD, "6 * 7", "trainer.fit(3)", "trainer.fit(10**6)"], **LAPTOP)
    yield notebook
    notebook.close()


@pytest.fixture
def widget(notebook):
    notebook.run(0)
    controls = Controls(notebook.output(0))
    controls.shows(r"epoch 0\s*step 0")
    return controls


def test_it_trains_while_other_cells_run_and_pauses(notebook, widget):
    widget.start()
    notebook.run(1)
    expect(notebook.output(1)).to_contain_text("42")
    epoch = notebook.evaluate("trainer.epoch")
    widget.shows(rf"epoch (?!{epoch}\D)\d.*test accuracy (9[6-9]|100)\.")
    assert notebook.evaluate("trainer.view.live.running")
    widget.pause()
    steps = notebook.evaluate("trainer.steps")
    widget.shows(f"step {steps:,}")
    notebook.page.wait_for_timeout(300)
    assert notebook.evaluate("trainer.steps") == steps


def test_run_the_charts_and_the_predictions_fit_a_laptop_together(widget):
    widget.button("Epoch").click()
    widget.shows(r"epoch 1\s")
    charts = widget.output.locator("svg[role=img]")
    widget.fit_the_window(charts.nth(0), charts.nth(1), widget.output.get_by_role("table"))


def test_a_collapse_is_explained(notebook, widget):
    notebook.evaluate("setattr(program.optimizer, 'lr', 1)")
    widget.start()
    widget.shows("nearly every input the same answer")
    widget.pause()


def test_values_that_code_sets_do_not_come_back_changed(notebook, widget):
    for lr, size in ((40.0, 5000), (10.0, 1024), (0.0123, 7), (0.01, 32)):
        notebook.evaluate(
            f"setattr(program.optimizer, 'lr', {lr}), setattr(trainer, 'batch_size', {size})"
        )
        widget.button("Reset").click()
        widget.shows(rf"Learning rate\s*{lr:g}\s*Batch size\s*{size}\s")
        assert notebook.evaluate("program.optimizer.lr, trainer.batch_size") == [lr, size]


def test_sliders_move_in_mid_run(notebook, widget):
    widget.start()
    widget.nudge("Learning rate", "ArrowLeft")
    widget.nudge("Batch size", "ArrowRight")
    expect(widget.button("Pause")).to_be_visible()
    widget.pause()
    assert notebook.evaluate("program.optimizer.lr, trainer.batch_size") == [0.005, 64]


def test_after_reset_fit_repeats_what_the_buttons_did(notebook, widget):
    start = notebook.evaluate(WEIGHTS)
    widget.button("Step").click()
    widget.shows(r"step 1\D")
    for epoch in (1, 2, 3):
        widget.button("Epoch").click()
        widget.shows(rf"epoch {epoch}\s*step {45 * epoch}")
    clicked = notebook.evaluate(WEIGHTS)
    widget.button("Reset").click()
    widget.shows(r"step 0.*earlier runs.*lr 0.01, batch 32")
    assert notebook.evaluate(WEIGHTS) == start != clicked
    notebook.run(2)
    widget.shows(r"epoch 3\s*step 135")
    assert notebook.evaluate(WEIGHTS) == clicked


def test_running_the_cell_again_stops_the_old_loop(notebook, widget):
    widget.start()
    notebook.run(0)
    steps = notebook.evaluate("previous.steps")
    widget.shows(r"epoch 0\s*step 0")
    widget.start()
    widget.pause()
    assert notebook.evaluate("previous.steps") == steps > 0


def test_each_tab_is_drawn_and_inspect_opens_a_working_stepper(widget):
    widget.start()
    for tab, words in (("Layers", "dead units"), ("Weights", r"0.weight \(32, 64\)")):
        widget.output.get_by_role("tab", name=tab).click()
        widget.shows(words)
    widget.output.get_by_role("tab", name="Schedule").click()
    widget.shows("schedule of step for batch=32")
    widget.button("Inspect").click()
    expect(widget.button("Run")).to_be_visible()
    widget.button("Forward").click()
    widget.shows("forward step 1")


def test_divergence_is_explained_and_reset_recovers(notebook, widget):
    notebook.evaluate("setattr(program.optimizer, 'lr', 1e30)")
    widget.button("Run").click()
    alert = widget.output.get_by_role("alert")
    expect(alert).to_contain_text("Lower the learning rate")
    widget.nudge("Learning rate", "ArrowLeft")
    widget.button("Reset").click()
    expect(alert).to_have_count(0)
    widget.button("Epoch").click()
    widget.shows(r"epoch 1\s*step 45")


def test_the_stop_button_interrupts_fit_and_training_goes_on(notebook, widget):
    notebook.begin(3)
    widget.shows("test accuracy")  # the view follows `fit`
    notebook.kernel("interrupt")
    expect(notebook.output(3)).to_contain_text("KeyboardInterrupt")
    assert notebook.evaluate("trainer.steps == program.optimizer.steps > 0")
    widget.start()
    widget.pause()


GAN = """
import autograd_lab as al
from autograd_lab import optim

a, b = al.parameter(0.0), al.parameter(0.0)
programs = {
    "critic": al.compile(lambda x: ((a - x) ** 2).mean(), optimizer=optim.SGD([a], 0.01)),
    "generator": al.compile(lambda: (b - a) ** 2, optimizer=optim.SGD([b], 0.01)),
}
gan = al.Trainer(programs, ([3.0] * 64,), sample=lambda: f"<b>{float(b):.1f}</b>")
gan
"""


def test_several_programs_train_live_and_their_samples_stay_text(session_lab):
    notebook = session_lab.open([GAN], **LAPTOP)
    notebook.run(0)
    widget = Controls(notebook.output(0))
    widget.shows(r"made at step 0\s*<b>0.0</b>")
    widget.start()
    widget.nudge("generator lr", "ArrowRight")
    widget.shows("train critic loss.*train generator loss.*<b>3.0</b>")
    widget.pause()
    widget.shows(rf"made at step {notebook.evaluate('gan.steps'):,}\s")
    assert notebook.evaluate("[p.optimizer.lr for p in programs.values()]") == [0.01, 0.02]
    widget.button("Reset").click()
    widget.shows(r"made at step 0\s*<b>0.0</b>")
    notebook.close()


def test_a_stalled_run_is_checked_at_the_press_of_a_button(notebook, widget):
    notebook.evaluate("setattr(program.optimizer, 'lr', 1e-8)")
    expect(widget.button("Find out why")).to_be_hidden()
    widget.start()
    widget.button("Find out why").click()
    widget.shows("learning rate is far too low")
    expect(widget.button("Run")).to_be_visible()


def test_a_reader_who_has_run_nothing_sees_the_stored_curves(notebook, widget, lab, tmp_path):
    notebook.run(2)
    cells = [notebook.cells()[index] for index in (0, 2)]
    stored = nbformat.v4.new_notebook(cells=nbformat.from_dict(cells))
    nbformat.write(stored, tmp_path / "stored.ipynb")
    reader = lab.open(tmp_path / "stored.ipynb", trusted=False)
    expect(reader.output(0)).to_contain_text("Run this cell for the live controls")
    expect(reader.output(1).get_by_alt_text("training curves")).to_have_count(2)
