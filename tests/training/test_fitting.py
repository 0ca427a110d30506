import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
from nbclient import NotebookClient

import autograd_lab as al
from tests.training.programs import MAIN_JOB, state_of, stateful_trainer


def test_the_main_job_reaches_96_percent():
    exec(MAIN_JOB, names := {})
    data, program, history = names["data"], names["program"], names["trainer"].fit(epochs=20)
    right = program.predict(data.test[0]).argmax(1) == data.test[1]
    assert history["test_accuracy"][-1] == right.mean() >= 0.96
    assert history["test_loss"][-1] == pytest.approx(program.loss(*data.test), rel=1e-5)
    assert [len(values) for values in history.values()] == [20, 20, 20]


def test_fit_goes_on_from_where_training_stood():
    whole = stateful_trainer()[1].fit(5)
    trainer = stateful_trainer()[1]
    early = trainer.fit(2)
    assert trainer.fit(0) == early
    assert trainer.fit(3) == whole
    assert early.epochs == 2


def test_a_callback_sees_each_epoch_and_can_stop_the_run():
    seen = []
    trainer = stateful_trainer(callback=lambda history: seen.append(history.epochs))[1]
    assert trainer.fit(9, callback=lambda history: history.epochs == 3).epochs == 3
    trainer.fit(2)
    assert seen == [4, 5]


@pytest.mark.parametrize("wrong", [{"epochs": -1}, {"epochs": 1.5}, {"epochs": 1, "callback": 3}])
def test_bad_arguments_train_nothing(wrong):
    trainer = stateful_trainer()[1]
    with pytest.raises((ValueError, TypeError), match=f"{[*wrong][-1]} must be"):
        trainer.fit(**wrong)
    assert trainer.steps == 0


@pytest.fixture
def keyboard():
    """A process that was started in the background ignores interrupts, unlike a user's."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("keyboard")
@pytest.mark.parametrize("presses", [1, 2])
def test_after_an_interrupt_training_goes_on_to_the_same_weights(presses):
    expected, trainer = stateful_trainer()
    trainer.fit(3)
    model, trainer = stateful_trainer()
    step, handler = trainer.program.step, signal.getsignal(signal.SIGINT)

    def interrupted(*feeds):
        is_due = trainer.optimizer.steps == 9
        if is_due and presses == 2:  # an impatient user, before the step
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
        loss = step(*feeds)
        if is_due:  # the worst moment: the step is done, and not yet counted
            signal.raise_signal(signal.SIGINT)
        return loss

    trainer.program.step = interrupted
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(3)
    assert trainer.steps == trainer.optimizer.steps
    assert signal.getsignal(signal.SIGINT) is handler
    del trainer.program.step
    trainer.fit(3 - trainer.epoch)
    assert state_of(model) == state_of(expected)


def test_fit_works_on_another_thread():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(stateful_trainer()[1].fit, 2).result().epochs == 2


def test_a_script_shows_a_bar_unless_told_not_to(capsys):
    trainer = stateful_trainer()[1]
    trainer.fit(2, progress=False)
    assert capsys.readouterr() == ("", "")
    trainer.fit(3, callback=lambda history: print(history.epochs))
    printed, bar = capsys.readouterr()
    assert printed == "3\n4\n5\n" and "3/3 epochs" in bar
    assert "0.0/3 epochs" in bar  # while it runs, it counts parts of an epoch


RESUME = """
import sys
import autograd_lab as al
from tests.training.programs import stateful_trainer

model, trainer = stateful_trainer()
al.load(sys.argv[1], model, trainer.optimizer)
print(trainer.fit(2)["test_loss"])
print([name for name in ("matplotlib", "ipywidgets", "IPython") if name in sys.modules])
"""


def test_a_new_process_resumes_bit_for_bit_and_loads_no_graphics(tmp_path, pytestconfig):
    model, trainer = stateful_trainer()
    trainer.fit(2)
    al.save(path := tmp_path / "run.safetensors", model, trainer.optimizer)
    expected = trainer.fit(2)["test_loss"][2:]
    printed = subprocess.check_output(
        [sys.executable, "-c", RESUME, path], cwd=pytestconfig.rootpath, text=True
    )
    assert printed.splitlines() == [str(expected), "[]"]


CELLS = [
    """import time
import autograd_lab as al
x, y, w = al.input("x", (None,)), al.target("y", (None,)), al.parameter(0.0)
program = al.Graph(w * x, loss=al.mse_loss(w * x, y)).compile(al.optim.SGD([w], lr=0.25))
trainer = al.Trainer(program, ([1, -1], [8, -8]), ([2], [16]))
trainer""",
    "trainer.fit(3)",
    # The bar is drawn another number of times in each run.
    "history = trainer.fit(3, lambda h: time.sleep(time.time() % 0.2) or print(h.epochs))",
    "trainer",
]


def test_a_stored_notebook_passes_strict_nbval(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS)])
    NotebookClient(notebook, store_widget_state=False).execute()
    assert "Run this cell" in notebook.cells[-1].outputs[0].data["text/html"]
    nbformat.write(notebook, tmp_path / "stored.ipynb")
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "stored.ipynb"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "4 passed" in result.stdout, result.stdout
