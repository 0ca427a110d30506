import pytest
from playwright.sync_api import expect

from tests.browser.controls import Controls

SETUP = """
import autograd_lab as al
tokenizer = al.datasets.tokens.CharacterTokenizer("the cat sat<script>$\\n")
model = al.models.GPT(len(tokenizer), context=32, width=12, layers=2, heads=3)
explorer = al.LanguageExplorer(model, tokenizer, prompt="the cat")
"""


def click_on(page, part):
    """Where a student sees it, whichever button lies over it."""
    part.scroll_into_view_if_needed()
    box = part.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


@pytest.fixture
def notebook(lab):
    notebook = lab.open([SETUP, "explorer"], width=900)
    notebook.run_all()
    return notebook


def test_a_student_clicks_through_everything(notebook):
    live = notebook.output(1).locator(".al-language")
    controls, page = Controls(live), notebook.page
    candidates, heads = live.locator(".al-under").first, live.locator(".al-under").last
    controls.shows("Layer by layer")
    assert live.evaluate("live => live.scrollWidth <= live.clientWidth")
    assert candidates.bounding_box()["y"] == heads.bounding_box()["y"]

    click_on(page, heads.locator(".al-picture span > div").nth(5))
    controls.shows("Attention in layer 1, head 2")
    controls.button("Head off").click()
    controls.shows(r"1 head off.*really changed.*head 2 \(off\)")
    assert notebook.evaluate("[*explorer.switched_off]") == [[1, 2]]
    controls.button("All on").click()
    expect(live).not_to_contain_text("really changed")

    click_on(page, candidates.locator("[style*=monospace]").nth(3))
    lens = live.locator(".al-picture", has_text="Layer by layer")
    expect(lens.locator("div > span").last).to_have_text("4")  # the target's rank
    assert notebook.evaluate("bool(explorer.target == (-explorer.probabilities).argsort()[3])")
    controls.nudge("Temperature", "ArrowRight")
    live.get_by_placeholder("Another target").fill("s")
    live.get_by_placeholder("Another target").press("Enter")
    expect(live.get_by_placeholder("Another target")).to_have_value("")
    controls.button("Append").click()
    prompt = live.locator("textarea")
    expect(prompt).to_have_value("the cats")
    controls.button("Sample").click()
    expect(prompt).not_to_have_value("the cats")

    controls.button("Step through").click()
    controls.button("Forward").click()
    controls.shows("Inside layer 1.*forward step 1")
    controls.button("Close").click()
    expect(controls.button("Forward")).to_have_count(0)

    prompt.fill("")
    controls.shows("needs at least one token")
    prompt.press_sequentially("<script>$a$\nZ")
    controls.shows("'Z' has no token")
    prompt.press("Backspace")
    expect(live.locator(".al-failed, .al-waiting, [role=alert], script")).to_have_count(0)
    assert notebook.evaluate("explorer.prompt") == prompt.input_value() == "<script>$a$\n"


def test_a_saved_notebook_keeps_a_picture(lab, notebook):
    expect(notebook.output(1).locator(".al-still")).to_be_hidden()
    notebook.command("docmanager:save")
    saved = lab.folder / f"notebook-{len(lab.notebooks) - 1}.ipynb"
    still = lab.open(saved, trusted=False, width=900).output(1)
    for title in "Tokens", "Next token", "Heads", "Layer by layer":
        expect(still.get_by_text(title, exact=True)).to_be_visible()
    expect(still.get_by_alt_text("Attention in layer 0, head 0")).to_be_visible()
