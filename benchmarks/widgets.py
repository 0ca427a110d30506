"""Times the Trainer on the digits (64-32-10, Adam, batch 32). From the project's root:

    python -m benchmarks.widgets

The live figures come from a real JupyterLab in headless Chromium, and need the `lab` and
`browser` extras. `--no-browser` leaves them out.
"""

import argparse
import gc
import statistics
import time
import tracemalloc

import numpy as np

from tests.training.programs import MAIN_JOB

# Frames are counted where they are seen: as changes to the curves in the page.
WATCH = """async (output, seconds) => {
    const curves = output.querySelector("svg[aria-label^=loss]").closest(".widget-html-content");
    let frames = 0;
    const observer = new MutationObserver(() => frames++);
    observer.observe(curves, {childList: true});
    await new Promise(done => setTimeout(done, 1000 * seconds));
    observer.disconnect();
    return frames / seconds;
}"""
PAUSE = """async output => {
    const button = output.querySelector("button"), start = performance.now();
    button.click();
    while (!button.textContent.includes("Run")) await new Promise(done => setTimeout(done, 1));
    return performance.now() - start;
}"""


def main_job():
    names = {}
    exec(MAIN_JOB, names)
    return names["al"], names["data"], names["trainer"]


def seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def fit_against_a_bare_loop(rounds=15, epochs=60):
    al, data, trainer = main_job()
    program, (X, y), random = trainer.program, data.train, np.random.default_rng(0)

    def bare_loop():
        for _ in range(epochs):
            order = random.permutation(len(X))
            inputs, labels = X[order], y[order]
            for start in range(0, len(X), 32):
                program.step(inputs[start : start + 32], labels[start : start + 32])

    for name, fitted in (("no test set", al.Trainer(program, data.train)), ("test set", trainer)):
        ratios = []
        for _ in range(rounds):
            fit = seconds(fitted.fit, epochs, progress=False)
            fitted.reset()  # so that both start from the same weights
            ratios.append(fit / seconds(bare_loop))
        yield f"`fit` time over a bare loop's, {name}", f"{statistics.median(ratios):.2f}", "≤ 1.15"


def flatness():
    _, _, trainer = main_job()
    view, figures = trainer.view, []
    tracemalloc.start()
    for steps in (20_000, 100_000):  # by the first, every curve has filled up once
        while trainer.steps < steps:
            trainer.advance(steps=1000)
            view.draw()
        gc.collect()
        figures.append(tracemalloc.get_traced_memory()[0] / 1e6)
    tracemalloc.stop()
    yield "Memory at 20,000 and 100,000 steps", "{:.2f} and {:.2f} MB".format(*figures), "flat"

    young = main_job()[2]
    young.advance(steps=20_000)
    frames = [[seconds(each.draw_progress) for each in (young.view, view)] for _ in range(100)]
    figures = 1000 * np.median(frames, axis=0)
    yield "Frame time at 20,000 and 100,000 steps", "{:.1f} and {:.1f} ms".format(*figures), "flat"


def live(rounds=5, duration=2):
    from tests.browser.harness import expect, start_lab

    clock = "(trainer.steps, __import__('time').perf_counter())"
    with start_lab() as lab:
        notebook = lab.open([MAIN_JOB + "trainer"])
        notebook.run(0)
        output = notebook.output(0)
        for tab in ("Predictions", "Layers", "Weights", "Schedule"):
            output.get_by_role("tab", name=tab).click()
            frames, pauses, shares = [], [], []
            for _ in range(rounds):
                notebook.evaluate("trainer.reset()")
                output.get_by_role("button", name="Run").click()
                expect(output.get_by_role("button", name="Pause")).to_be_visible()
                first, start = notebook.evaluate(clock)
                frames.append(output.evaluate(WATCH, duration))
                last, end = notebook.evaluate(clock)
                pauses.append(output.evaluate(PAUSE))
                speed = (last - first) / (end - start)
                # `fit` runs as many epochs in the same kernel, on a trainer with no view.
                (_, start), _, (last, end) = notebook.evaluate(
                    "[(epochs := trainer.epoch, trainer.reset(),"
                    " other := al.Trainer(program, data.train, data.test)) and"
                    f" {clock}, other.fit(epochs, progress=False).epochs,"
                    f" {clock.replace('trainer', 'other')}]"
                )
                notebook.evaluate("other.reset()")
                shares.append(speed / (last / (end - start)))
            yield f"Frames a second, {tab} tab", f"{statistics.median(frames):.0f}", "≥ 15"
            yield f"Slowest Pause, {tab} tab", f"{max(pauses):.0f} ms", "≤ 150 ms"
            yield f"Live speed over `fit`'s, {tab} tab", f"{statistics.median(shares):.0%}", "≥ 70%"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-browser", action="store_true")
    parts = [fit_against_a_bare_loop, flatness, *[live] * (not parser.parse_args().no_browser)]
    print("| Measure | Result | Target |\n|---|---|---|")
    for part in parts:
        for cells in part():
            print("|", " | ".join(cells), "|", flush=True)
