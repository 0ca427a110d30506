"""Two students on a real JupyterHub, in Chromium: log in, fetch, work, submit, and get a mark."""

import shutil

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from autograd_lab import cli
from tests.browser.harness import CHROMIUM_FLAGS
from tests.course.solutions import answers
from tests.teaching.classroom import exported, fill_in
from tests.teaching.hub import PASSWORD, PATIENCE, Hub

NAME = "a5_compiler"
STUDENTS = ["student1", "student2"]
PANEL = "window.jupyterapp?.shell.currentWidget"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    hub = Hub(tmp_path_factory.mktemp("hub"), STUDENTS)
    with hub.running():
        yield hub


@pytest.fixture(scope="module")
def pages(hub):
    """Each student's page, once they have logged in."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
        ) as browser,
    ):
        yield {student: log_in(browser, hub, student) for student in STUDENTS}


def log_in(browser, hub, student):
    page = browser.new_context().new_page()
    page.set_default_timeout(PATIENCE * 1000)
    page.goto(hub.url)
    page.get_by_label("Username").fill(student)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_function(f"{PANEL}?.context?.isReady")
    return page


def open_notebook(page, path):
    page.evaluate(
        "async path => { await jupyterapp.commands.execute('docmanager:open', {path}) }", path
    )
    page.wait_for_function(
        f"""path => {PANEL}.context?.path === path
            && {PANEL}.sessionContext.session?.kernel?.status === "idle" """,
        arg=path,
    )


def assignment_list(page):
    page.get_by_role("menuitem", name="Nbgrader").click()
    page.get_by_role("menuitem", name="Assignment List").click()


@pytest.mark.parametrize("student", STUDENTS)
def test_a_student_lands_on_their_own_index(hub, pages, student):
    expect(
        pages[student].get_by_role("heading", name="How neural networks compute")
    ).to_be_visible()
    assert f"/user/{student}/" in pages[student].url
    assert (hub.home(student) / "autograd-lab-notebooks" / "01_quick_start.ipynb").is_file()


def test_a_students_kernel_has_one_blas_thread(pages):
    page = pages["student1"]
    open_notebook(page, "autograd-lab-notebooks/01_quick_start.ipynb")
    reply = page.evaluate(
        f"""async threads => (await {PANEL}.sessionContext.session.kernel
            .requestExecute({{code: "import os", user_expressions: {{threads}}}}).done).content""",
        "os.environ['OPENBLAS_NUM_THREADS']",
    )
    assert reply["user_expressions"]["threads"]["data"]["text/plain"] == "'1'"


def test_students_do_not_get_the_teachers_panels(hub, pages):
    page = pages["student1"]
    page.get_by_role("menuitem", name="Nbgrader").click()
    expect(page.locator(".lm-Menu .lm-Menu-itemLabel:visible")).to_have_text(["Assignment List"])
    page.keyboard.press("Escape")
    assert not page.evaluate("jupyterapp.hasPlugin('@jupyter/nbgrader:create-assignment')")
    for panel, status in [("assignments", 200), ("formgrader", 404), ("formgraders", 404)]:
        address = f"{hub.url}/user/student1/{panel}?course_id=autograd-lab"
        with page.context.new_page() as tab:
            assert tab.goto(address).status == status, panel


def test_an_assignment_goes_out_and_comes_back_graded(hub, pages):
    course = hub.home("teacher") / "course"
    cli.main(["course", str(course)])
    hub.run(f"nbgrader release_assignment {NAME}", course)

    def solve(student, *slips):
        path = hub.home(student) / NAME / f"{NAME}.ipynb"
        assert "HIDDEN" not in path.read_text("utf-8")
        nbformat.write(fill_in(nbformat.read(path, 4), answers(NAME, *slips)), path)

    page = pages["student1"]
    assignment_list(page)
    page.get_by_role("button", name="Fetch", exact=True).click()
    page.get_by_role("button", name="Submit", exact=True).wait_for()
    solve("student1")
    open_notebook(page, f"{NAME}/{NAME}.ipynb")
    page.evaluate(
        f"""async () => {{
            const notebook = {PANEL}.content;
            notebook.activeCellIndex = notebook.widgets.findIndex(c => c.model.id === "schedule");
            await jupyterapp.commands.execute("notebook:duplicate-below");
            await {PANEL}.context.save();
        }}"""
    )
    assignment_list(page)
    page.get_by_role("button", name="Submit", exact=True).click()
    page.locator("#submitted_assignments_list").get_by_text(NAME).wait_for()

    home = hub.home("student2")
    hub.run(f"nbgrader fetch_assignment {NAME}", home, "student2")
    solve("student2", ("alive[::-1]", "alive"))
    hub.run(f"nbgrader submit {NAME}", home, "student2")

    for line in (f"collect {NAME}", f"autograde {NAME}", "export"):
        hub.run(f"nbgrader {line}", course)
    submitted = course / "submitted" / "student1" / NAME / f"{NAME}.ipynb"
    assert submitted.read_text("utf-8").count('"grade_id": "schedule"') == 2
    assert [exported(course, student, NAME) for student in STUDENTS] == [(20, 20), (16, 20)]
