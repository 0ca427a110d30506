"""What becomes of a run when its page or its kernel goes, and of a widget that was saved."""

import pytest

from tests.browser.controls import Controls
from tests.browser.harness import PANEL, expect
from tests.training.programs import MAIN_JOB


def running(lab, *more_cells):
    notebook = lab.open([MAIN_JOB + "trainer", *more_cells])
    notebook.run(0)
    widget = Controls(notebook.output(0))
    widget.start()
    return notebook, widget


def stands_still(notebook):
    """Whether training stops, given a few tries for the frames that were on their way."""
    for _ in range(5):
        steps = notebook.evaluate("trainer.steps")
        notebook.page.wait_for_timeout(1000)
        if notebook.evaluate("trainer.steps") == steps:
            return True
    return False


def close_and_reopen(notebook):
    notebook.page.evaluate(
        f"""async () => {{
            const path = {PANEL}.context.path;
            {PANEL}.dispose();
            await window.jupyterapp.commands.execute("docmanager:open", {{path}});
        }}"""
    )
    notebook.wait_until_ready()


LOSSES = {
    "clear outputs": lambda notebook: notebook.command("notebook:clear-all-cell-outputs"),
    "delete the cell": lambda notebook: notebook.command("notebook:delete-cell", cell=0),
    "reload": lambda notebook: notebook.reload(),
    "close": close_and_reopen,
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_run_stops_when_its_view_is_gone(lab, loss):
    notebook, _ = running(lab, "trainer")
    LOSSES[loss](notebook)
    assert stands_still(notebook)
    last = len(notebook.cells()) - 1
    notebook.run(last)
    shown_again = Controls(notebook.output(last))
    expect(shown_again.button("Run")).to_be_visible()
    shown_again.start()


def test_a_saved_page_that_is_reloaded_comes_back_paused(lab):
    notebook, widget = running(lab)
    notebook.command("docmanager:save")
    notebook.reload()
    expect(widget.button("Run")).to_be_visible()
    expect(widget.output.get_by_text("Run this cell")).to_be_hidden()
    assert stands_still(notebook)
    widget.start()


def test_stop_and_another_trainer_pause_it(lab):
    notebook, widget = running(lab, "other = al.Trainer(program, data.train)")
    notebook.kernel("interrupt")
    expect(widget.button("Run")).to_be_visible()
    assert notebook.evaluate("trainer.steps == program.optimizer.steps")
    widget.start()
    notebook.run(1)
    widget.shows("another trainer has taken over")
    expect(widget.button("Run")).to_be_visible()
    widget.start()
    expect(widget.output).not_to_contain_text("another trainer")


def test_a_kernel_that_is_busy_or_shut_down_is_shown_as_silent(lab):
    notebook, widget = running(lab, "import time; time.sleep(600)")
    silence = widget.output.get_by_text("the kernel does not answer")
    notebook.page.wait_for_timeout(5000)  # longer than the silence that counts
    expect(silence).to_be_hidden()
    notebook.begin(1)
    expect(silence).to_be_visible()
    notebook.kernel("interrupt")  # Stop ends the cell, and pauses the run as well
    expect(widget.button("Run")).to_be_visible()
    expect(silence).to_be_hidden()
    notebook.kernel("shutdown")
    widget.button("Run").click()
    expect(silence).to_be_visible()


def test_after_a_restart_the_widgets_are_dead_and_reopen_as_pictures(lab):
    notebook, widget = running(lab, "al.Playground()")
    notebook.run(1)
    widget.shows(r"epoch [1-9]")
    widget.pause()
    epoch = notebook.evaluate("trainer.epoch")
    expect(widget.output).to_contain_text(f"batch size 32, epoch {epoch}, step")
    expect(notebook.output(1).get_by_alt_text("network")).to_be_hidden()
    notebook.command("docmanager:save")
    dead = widget.output.get_by_text("these controls are dead")
    expect(dead).to_be_hidden()
    notebook.kernel("restart")
    expect(dead).to_be_visible()

    notebook.reload()
    for cell, picture in enumerate(["training curves", "network"]):
        expect(notebook.output(cell).get_by_text("model not found")).to_have_count(1)  # trusted
        expect(notebook.output(cell).get_by_text("model not found")).to_be_hidden()
        expect(notebook.output(cell).get_by_alt_text(picture).first).to_be_visible()
    widget.shows(f"epoch {epoch}, step")
    notebook.run(0)  # one cell comes alive, and the other keeps its picture
    widget.start()
    expect(notebook.output(1).get_by_alt_text("network")).to_be_visible()
