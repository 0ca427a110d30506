"""The live view of loaders, of several programs, and of models that make things."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import optim
from autograd_lab.tracing.reach import Reach
from autograd_lab.widgets import trainer_tabs
from tests.training.makers import DIGITS, RING, denoiser, gan, mlp, sequences, tagger, vae
from tests.training.programs import blobs, classifier, state_of
from tests.widgets.page import frame, press_run, until_paused


def drawn(trainer):
    """Every tab's HTML."""
    view, pages = trainer.view, {}
    for index, title in enumerate(view.pages.panels):
        view.tabs.selected_index = index
        view.live.show()
        pages[title] = view.tabs.children[index].value
    assert view.live.error is None
    return pages


def with_noise_as_target():
    model = mlp(64, 64)
    program = al.compile(model, al.mse_loss, optim.Adam(model.parameters()))
    return al.Trainer(
        program, DIGITS, transform=lambda x: (x + (e := al.random.normal(0 * x, 0.1)), e)
    )


KINDS = {
    "vae": (lambda: al.Trainer(vae(), DIGITS, DIGITS), "images, and the output"),
    "vae of a table": (
        lambda: al.Trainer(vae(5), DIGITS[:, 2:7], DIGITS[:, 2:7]),
        "against target",
    ),
    "diffusion": (lambda: al.Trainer(denoiser(), DIGITS, DIGITS), "s target, and the output"),
    "noise from a transform": (with_noise_as_target, "s target, and the output"),
    "gan": (lambda: al.Trainer(gan(64)[1], DIGITS, DIGITS), "there is no accuracy"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_makes_things_has_no_accuracy_and_no_false_warning(kind):
    make, words = KINDS[kind]
    trainer = make()
    for _ in range(6):
        trainer.fit(1)
        assert trainer.health.warning() == ""
    pages = drawn(trainer)
    assert words in pages["Predictions"] and "true class" not in pages["Predictions"]
    assert "accuracy" not in trainer.view.status.value + trainer.view.curves.value
    assert not any("cannot be drawn" in page for page in pages.values())


def test_a_loader_has_every_tab_and_no_batch_size_slider():
    trainer = al.Trainer(tagger(), lambda: iter(sequences()), sequences())
    view = trainer.view
    view.buttons["Step"].click()
    assert ">step</text>" in view.curves.value and len(view.sliders.widgets) == 1
    view.buttons["Inspect"].click()
    assert view.stepper.children
    view.buttons["Epoch"].click()
    until_paused(view.live)
    pages = drawn(trainer)
    assert trainer.steps == 3 and ">epoch</text>" in view.curves.value
    assert "18 test answers" in pages["Predictions"] and "batch=6" in pages["Schedule"]


def test_each_program_has_a_curve_a_slider_and_its_own_tabs():
    programs = gan()[1]
    trainer = al.Trainer(programs, RING)
    view = trainer.view
    view.sliders.rates[1].slider.value = 0.002
    assert [program.optimizer.lr for program in programs.values()] == [0.01, 0.002]
    trainer.fit(1)
    assert "critic loss" in view.curves.value and "generator loss" in view.curves.value
    first = drawn(trainer)
    view.buttons["Inspect"].click()
    stepper, view.chooser.value = view.stepper.children, 1
    assert view.stepper.children not in ((), stepper)
    second = drawn(trainer)
    assert not any("cannot be drawn" in page for page in second.values())
    assert all(first[tab] != second[tab] for tab in ("Predictions", "Layers", "Schedule"))


def ignoring(logits, target):
    return al.softmax_cross_entropy(logits, target, ignore_index=-100)


def test_ignored_tokens_count_nowhere():
    batches = [(x, np.where(x == 2, -100, y)) for x, y in sequences()]
    padding = np.zeros((2, 3), int), np.full((2, 3), -100)
    trainer = al.Trainer(tagger(ignoring), batches, [*batches, padding])
    history = trainer.fit(15)
    joined = [np.concatenate(parts, axis=1) for parts in zip(*batches)]
    assert history["test_accuracy"][-1] == 1 and trainer.health.warning() == ""
    assert history["test_loss"][-1] == pytest.approx(trainer.program.loss(*joined), rel=1e-4)
    assert f"{np.sum(batches[0][0] != 2)} test answers" in drawn(trainer)["Predictions"]


def test_ignored_samples_count_nowhere():
    (X, y), model = blobs(), mlp(2, 3)
    data = X, np.where(np.arange(50) < 20, -100, y)
    program = al.compile(model, ignoring, optim.Adam(model.parameters(), 0.05))
    trainer = al.Trainer(program, data, data, batch_size=50)
    accuracy = trainer.fit(20)["test_accuracy"][-1]
    assert accuracy == np.mean(program.predict(X[20:]).argmax(1) == y[20:])
    page = drawn(trainer)["Predictions"]
    assert "30 test answers" in page and page.count("h0") == 2 * 30


def test_a_language_model_that_misses_most_tokens_has_not_stalled(capsys):
    random = np.random.default_rng(0)
    x = random.integers(20, size=(200, 8))
    y = (x + random.integers(8, size=x.shape)) % 20  # one of 8 tokens, where a guess has 20
    trainer = al.Trainer(tagger(tokens=20), (x, y), (x, y))
    assert trainer.fit(15)["test_accuracy"][-1] < 0.25
    assert not trainer.health.has_stalled() and "stalled" not in capsys.readouterr().out


def test_a_run_that_stalls_is_offered_a_check(capsys):
    model, program = classifier(lr=1e-8)
    trainer = al.Trainer(program, blobs())
    checkup = trainer.view.checkup
    trainer.fit(2)
    assert checkup.offer.layout.display == "none" and not capsys.readouterr().out
    trainer.fit(3)
    assert checkup.offer.layout.display == "flex" and "stalled" in checkup.words.value
    assert "trainer.check()" in capsys.readouterr().out
    before = state_of(model)
    checkup.button.click()
    assert "learning rate is far too low" in checkup.report.value and state_of(model) == before
    trainer.view.buttons["Reset"].click()
    assert checkup.offer.layout.display == "none" and not checkup.report.value


def test_a_run_that_has_converged_is_not_offered_a_check():
    trainer = al.Trainer(classifier()[1], blobs())
    trainer.fit(20)
    trainer.optimizer.lr = 0
    trainer.fit(5)
    assert not trainer.health.has_stalled()


def test_a_metric_has_a_number_and_a_chart():
    trainer = al.Trainer(classifier()[1], blobs(), blobs(), metrics={"<top>": lambda p, y: 0.125})
    view = trainer.view
    trainer.fit(1)
    assert "test &lt;top&gt;" in view.status.value and "0.125" in view.status.value
    assert view.curves.value.count('role="img"') == 3 and "<top>" not in view.curves.value


@pytest.mark.parametrize(
    ("made", "words", "count"),
    [
        (np.ones((3, 8, 5)), "<img", 3),
        (al.tensor(np.full((2, 3, 4, 4), np.nan)), "<img", 2),
        ([np.eye(4), al.tensor(np.eye(4))], "<img", 2),
        (np.ones((99, 1, 4, 4), np.uint8), "the first 64 of 99", 1),
        ("<b>to be</b>", "&lt;b&gt;to be", 1),
        (["a & b", "", "c & d"], "&amp;", 2),
        (RING[:7], "h0", 7 + 50),  # over the training data
        (np.ones((4, 64)), "returned the shape (4, 64)", 1),
        (np.ones((4, 8, 8, 3)), "returned the shape (4, 8, 8, 3)", 1),
        (None, "but returned None", 1),
    ],
)
def test_samples_are_shown_by_their_kind(made, words, count):
    page = drawn(al.Trainer(classifier()[1], blobs(), sample=lambda: made))["Samples"]
    assert page.count(words) == count


def test_samples_that_are_not_a_function_are_refused():
    with pytest.raises(TypeError, match="function of no arguments"):
        al.Trainer(classifier()[1], blobs(), sample=np.ones((3, 8, 8)))


def test_careless_sampling_does_not_disturb_the_training():
    def trained(is_watched):
        both, programs = gan()

        def sample():
            points = both[0](al.random.normal(size=(8, 4)) + np.random.normal())  # moves the means
            both[0][1].eval()
            both[1][0].weight.value = np.zeros((16, 2))
            return points

        np.random.seed(0)
        trainer = al.Trainer(
            programs, RING, transform=lambda x: x + np.random.rand(), sample=sample
        )
        for _ in range(4):
            trainer.step()
            assert not is_watched or "made at step" in drawn(trainer)["Samples"]
        return state_of(both)

    assert trained(True) == trained(False)


def test_sampling_through_a_program_finds_its_model_and_stays_out_of_its_schedules():
    model, (X, y) = al.nn.Sequential(al.nn.Linear(2, 3), al.nn.Dropout()), blobs()
    program = al.compile(model, al.softmax_cross_entropy, optim.SGD(model.parameters()))

    def places_after(rows):
        program.step(X[:rows], y[:rows])
        reach = Reach(lambda: program.predict(X))
        assert set(reach.modules) == {model, *model}
        return len(reach.places)

    assert places_after(3) == places_after(4) == places_after(5)


def test_slow_samples_keep_to_their_share_of_the_time(monkeypatch):
    clock, calls = [0.0], []
    monkeypatch.setattr(trainer_tabs, "perf_counter", lambda: clock[0])

    def sample():
        clock[0] += 1
        calls.append(trainer.steps)
        return "text"

    trainer = al.Trainer(classifier()[1], blobs(), sample=sample)
    press_run(trainer.view.live)
    for seconds, expected in ((0, 1), (18, 1), (2, 2)):
        clock[0] += seconds
        frame(trainer.view.live)
        assert len(calls) == expected
    trainer.view.live.pause()
    trainer.view.sliders.rate.slider.value = 0.1
    assert len(calls) == 2  # the weights are the same
