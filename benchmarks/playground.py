"""The Playground's frame rate in a real JupyterLab, in headless Chromium. From the project's root:

    python -m benchmarks.playground

It needs the `lab` and `browser` extras.
"""

import statistics

from benchmarks.widgets import PAUSE, WATCH
from tests.browser.harness import expect, start_lab

LARGEST = '"spiral", layers=[8] * 6, features=FEATURES, show_test=True'
CASES = {
    "default network": "",
    "default network, flat out": 'speed="flat out"',
    "largest network": LARGEST,
    "largest network, gradients": f'{LARGEST}, edges="gradients"',
}
IMPORTS = "import autograd_lab as al\nfrom autograd_lab.widgets.playground.settings import FEATURES"


def live(rounds=3, duration=2):
    with start_lab() as lab:
        notebook = lab.open([f"{IMPORTS}\nal.Playground({case})" for case in CASES.values()])
        for cell, name in enumerate(CASES):
            notebook.run(cell)
            output, frames, pauses = notebook.output(cell), [], []
            for _ in range(rounds):
                output.get_by_role("button", name="Run").click()
                expect(output.get_by_role("button", name="Pause")).to_be_visible()
                frames.append(output.evaluate(WATCH, duration))
                pauses.append(output.evaluate(PAUSE))
            yield f"Frames a second, {name}", f"{statistics.median(frames):.0f}", "≥ 15"
            yield f"Slowest Pause, {name}", f"{max(pauses):.0f} ms", "≤ 150 ms"


if __name__ == "__main__":
    print("| Measure | Result | Target |\n|---|---|---|")
    for cells in live():
        print("|", " | ".join(cells), "|", flush=True)
