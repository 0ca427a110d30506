"""How soon the language explorer answers, with DistilGPT-2 in a real JupyterLab. From the root:

    python -m benchmarks.language_explorer

It needs the `lab` and `browser` extras, and what `GPT.pretrained` needs. The harness gives the
kernel one BLAS thread. A time runs from the event in the page to the frame with its result.
"""

import statistics

from tests.browser.harness import expect, start_lab

CELL = """
import resource
import autograd_lab as al
explorer = al.LanguageExplorer(al.models.GPT.pretrained("distilbert/distilgpt2"))
explorer
"""
PROMPT = "The {} walked down to the river in the morning, sat on a stone and looked at the little"
ANIMALS = ["fox", "dog", "cat", "bear", "horse", "wolf"]

# Types a text or clicks a button, and waits until the pictures with these titles have all changed.
TIME = """async (live, {text, button, titles}) => {
    const pictures = [...live.querySelectorAll(".al-picture > .widget-html-content")];
    const changes = titles.map(title => new Promise(done => {
        const picture = pictures.find(picture => picture.textContent.startsWith(title));
        const observer = new MutationObserver(() => done(observer.disconnect()));
        observer.observe(picture, {childList: true});
    }));
    const start = performance.now();
    if (text) {
        const field = live.querySelector("textarea");
        field.value = text;
        field.dispatchEvent(new Event("input", {bubbles: true}));
    } else {
        const buttons = [...live.querySelectorAll("button")];
        buttons.find(each => each.textContent.trim() === button).click();
    }
    await Promise.all(changes);
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""
EVERY_VIEW = ["Tokens", "Next token", "Heads", "Layer by layer", "Attention"]


def measures():
    with start_lab() as lab:
        notebook = lab.open([CELL], height=1200)
        notebook.run(0)
        live = notebook.output(0).locator(".al-language")
        expect(live).to_contain_text("Layer by layer")

        def milliseconds(titles, **action):
            time = live.evaluate(TIME, {"titles": titles, **action})
            notebook.evaluate("None")  # waits until the kernel has finished
            notebook.page.wait_for_timeout(300)
            return time

        prompts, selections, effects, wholes = [], [], [], []
        for layer, animal in enumerate(ANIMALS):
            prompts.append(milliseconds(EVERY_VIEW, text=PROMPT.format(animal)))
            assert notebook.evaluate("len(explorer.tokens)") == 20
            selections.append(milliseconds(["Attention"], button=f"layer {layer}, head 3"))
            effects.append(milliseconds(["Next token"], button="Head off"))
            milliseconds(EVERY_VIEW, button="All on")
            wholes.append(milliseconds(EVERY_VIEW, button="Head off"))
            milliseconds(EVERY_VIEW, button="All on")
        for name, times, target in [
            ("A new prompt of 20 tokens, every view", prompts, "≤ 1,000 ms"),
            ("Another head's attention", selections, "≤ 150 ms"),
            ("A head switched off, the probabilities", effects, "≤ 150 ms"),
            ("A head switched off, every view", wholes, ""),
        ]:
            yield name, f"{statistics.median(times):.0f} ms, at most {max(times):.0f}", target

        live.get_by_role("button", name="Step through").click()
        expect(live).to_contain_text("steps to go")
        kilobytes = notebook.evaluate("resource.getrusage(resource.RUSAGE_SELF).ru_maxrss")  # Linux
        yield "The kernel's peak memory, a block open", f"{kilobytes * 1024e-9:.2f} GB", "≤ 1.5 GB"


if __name__ == "__main__":
    print("| Measure | Result | Target |\n|---|---|---|")
    for cells in measures():
        print("|", " | ".join(cells), "|", flush=True)
