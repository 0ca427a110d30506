"""Every repr, stored in a notebook and opened as a fresh clone would be, or as a trusted one."""

import nbformat
import pytest
from playwright.sync_api import expect

import autograd_lab as al
from autograd_lab.core.op import OPS
from tests.display.things import AWKWARD, Page, X, Y, classifier, everything, textbook


def stored(things, path):
    cells = []
    for kind, thing in things.items():
        output = nbformat.v4.new_output("display_data", thing._repr_mimebundle_())
        cells.append(nbformat.v4.new_code_cell(f"# {kind}", outputs=[output], execution_count=1))
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    return [Page(cell.outputs[0].data["text/html"]) for cell in cells]


@pytest.mark.parametrize(("theme", "trusted"), [("light", False), ("dark", True)])
def test_pictures_load_formulas_typeset_and_names_stay_text(lab, tmp_path, theme, trusted):
    things = everything(AWKWARD) | {"profile": classifier()[2].trace(X, Y).profile(repeats=1)}
    if not trusted:
        things["stepper"] = al.Stepper(al.trace(textbook()))
        things |= {name: getattr(al, name) for name in al.ops.__all__ if name in OPS}
        things = {k: thing for k, thing in things.items() if hasattr(thing, "_repr_mimebundle_")}
    pages = stored(things, tmp_path / "reprs.ipynb")
    notebook = lab.open(tmp_path / "reprs.ipynb", theme=theme, trusted=trusted)

    formulas = sum(page.text.count(r"$\displaystyle") for page in pages)
    expect(notebook.page.locator(".jp-OutputArea mjx-container")).to_have_count(formulas)
    assert notebook.page.locator("mjx-merror").count() == 0
    images = notebook.page.locator(".jp-OutputArea img")
    assert images.count() == sum(page.tags.count("img") for page in pages)
    assert images.evaluate_all("images => images.every(image => image.naturalWidth > 0)")
    expect(notebook.output(0)).to_contain_text(AWKWARD.replace("\n", "\\n"))
