import pytest
from playwright.sync_api import expect

SETUP = "import autograd_lab as al\nfrom autograd_lab import nn, optim"
CIRCUIT = """
a, b = al.parameter(2.0, "a"), al.parameter(5.0, "b")
stepper = al.Stepper(al.trace(al.log(a) + a * b - al.sin(b)))
stepper
"""
NETWORK = """
model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
x, y = al.input("x", (None, 64)), al.target("y", (None,), dtype=int)
graph = al.Graph(loss=al.softmax_cross_entropy(model(x), y))
program = graph.compile(optim.Adam(model.parameters()))
al.Stepper(program.trace(*(part[:8] for part in al.datasets.digits().train), optimized=True))
"""
LOOP = """
w = al.parameter(0.5, "w")
loop = al.Stepper(al.trace(al.scan(lambda c, x: (c * w + x, None), 1.0, [1.0, 2.0, 3.0])[0]))
loop
"""


@pytest.fixture(scope="module")
def notebook(session_lab):
    notebook = session_lab.open([SETUP, CIRCUIT, NETWORK, LOOP])
    notebook.run_all()
    yield notebook
    notebook.close()


def test_buttons_play_and_the_slider_walk_a_circuit(notebook):
    output = notebook.output(1)
    expect(output).to_contain_text("Start")
    picture = output.locator("img:visible").first
    size, start = picture.bounding_box(), picture.get_attribute("src")
    output.get_by_role("button", name="Forward").click()
    expect(output).to_contain_text("forward step 1")
    expect(output.locator("math").first).to_be_visible()
    assert picture.get_attribute("src") != start
    assert picture.bounding_box()["height"] == size["height"]
    output.get_by_role("button", name="Back").click()
    expect(output).to_contain_text("Start")

    output.locator(".widget-play button").first.click()
    expect(output).to_contain_text("forward step 2")
    output.locator(".widget-play button").nth(1).click()
    expect(output).to_contain_text("Start")

    output.locator(".noUi-handle").press("End")
    expect(output).to_contain_text("paths meet, so add")
    expect(output.get_by_role("button", name="Forward")).to_be_disabled()
    assert notebook.evaluate("stepper.position == stepper.walk.last")
    assert output.locator("mjx-container").count() == 0 and "\\" not in output.inner_text()


def test_a_loop_gets_controls_for_its_iterations(notebook):
    output = notebook.output(3)
    later = output.get_by_role("button", name="Later")
    expect(output).to_contain_text("Start")
    expect(later).to_be_hidden()
    output.get_by_role("button", name="Forward").click()
    later.click()
    expect(output).to_contain_text("Iteration 1 · row t = 1")
    output.locator(".noUi-handle").nth(1).press("End")
    expect(later).to_be_disabled()
    assert notebook.evaluate("loop.iteration") == 2
    output.locator(".noUi-handle").first.press("End")
    expect(output).to_contain_text("Iteration 0 · row t = 2")


def test_a_compiled_step_fits_a_laptop_window(notebook):
    output = notebook.output(2)
    output.locator(".noUi-handle").press("End")
    expect(output).to_contain_text("update step")
    expect(output.locator("math").first).to_be_visible()
    assert output.bounding_box()["height"] < 680
    assert output.locator("img:visible").first.evaluate("image => image.naturalWidth") > 500
