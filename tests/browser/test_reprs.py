"""Every repr, stored in a notebook and opened as a fresh clone would be, or as a trusted one."""

import nbformat
import pytest
from playwright.sync_api import expect

import autograd_lab as al
from autograd_lab.core.registry import OPS
from tests.browser.reading import FAULTS
from tests.display.things import AWKWARD, Page, X, Y, classifier, everything, textbook


def stored(things, path):
    cells = []
    for kind, thing in things.items():
        forms = {"text/html": thing._repr_mimebundle_()["text/html"]}
        output = nbformat.v4.new_output("display_data", forms)
        cells.append(nbformat.v4.new_code_cell(f"# {kind}", outputs=[output], execution_count=1))
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    return [Page(cell.outputs[0].data["text/html"]) for cell in cells]


def all_things():
    things = everything(AWKWARD) | {"profile": classifier()[2].trace(X, Y).profile(repeats=1)}
    things["worked trace"] = al.trace(textbook())
    things["stepper"] = al.Stepper(al.trace(textbook()))
    things["explorer"] = al.OpExplorer(al.softmax)
    things |= {name: getattr(al, name) for name in al.ops.__all__ if name in OPS}
    return {kind: thing for kind, thing in things.items() if hasattr(thing, "_repr_mimebundle_")}


@pytest.mark.parametrize(("theme", "trusted"), [("light", False), ("dark", True)])
def test_pictures_load_formulas_typeset_and_names_stay_text(lab, tmp_path, theme, trusted):
    pages = stored(all_things(), tmp_path / "reprs.ipynb")
    notebook = lab.open(tmp_path / "reprs.ipynb", theme=theme, trusted=trusted)

    # Each formula shows once: as MathML, or through MathJax where that has been removed.
    formulas = sum(len(page.formulas) for page in pages)
    mathml = notebook.page.locator(".jp-OutputArea math:not(mjx-container *)")
    mathjax = notebook.page.locator(".jp-OutputArea mjx-container")
    expect(mathml if trusted else mathjax).to_have_count(formulas)
    expect(mathjax if trusted else mathml).to_have_count(0)
    assert notebook.page.locator("mjx-merror").count() == 0
    images = notebook.page.locator(".jp-OutputArea img")
    assert images.count() == sum(page.tags.count("img") for page in pages)
    assert notebook.page.locator(".jp-OutputArea").evaluate_all(FAULTS) == []
    expect(notebook.output(0)).to_contain_text(AWKWARD.replace("\n", "\\n"))


def test_every_repr_reads_on_a_page_without_mathjax(lab):
    pages = [thing._repr_mimebundle_()["text/html"] for thing in all_things().values()]
    with lab.browser.new_page() as page:
        page.set_content("".join(f"<section>{html}</section>" for html in pages))
        assert page.locator("math").count() > 200
        assert page.locator("section").evaluate_all(FAULTS) == []
