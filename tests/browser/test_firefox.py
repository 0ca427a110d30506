"""The quick start, run in Firefox. Playwright drives only its own build, so this uses Selenium."""

import re
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common.exceptions import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.browser.harness import PANEL, PATIENCE
from tests.browser.reading import FAULTS

(QUICK_START,) = (Path(__file__).parents[2] / "notebooks").glob("01_*.ipynb")
OUTPUTS = "[...document.querySelectorAll('.jp-OutputArea')]"


@pytest.fixture
def firefox():
    program, driver = (
        shutil.which("firefox-esr") or shutil.which("firefox"),
        shutil.which("geckodriver"),
    )
    assert program and driver, "this test needs Firefox and `geckodriver` on the PATH"
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)  # it needs only 127.0.0.1
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.set_window_size(1280, 900)
        browser.set_script_timeout(5 * PATIENCE)
        yield browser


def until(browser, condition):
    passing = (NoSuchElementException, StaleElementReferenceException)
    return WebDriverWait(browser, PATIENCE, ignored_exceptions=passing).until(lambda _: condition())


def button(name):
    return f".//button[normalize-space()='{name}']"


def press(widget, name):
    found = until(widget.parent, lambda: widget.find_element(By.XPATH, button(name)))
    widget.parent.execute_script("arguments[0].scrollIntoView({block: 'center'})", found)
    found.click()


def outputs_with(browser, name):
    """The outputs that have a button of this name."""
    outputs = f"//*[contains(@class, 'jp-OutputArea-child')][{button(name)}]"
    return until(browser, lambda: browser.find_elements(By.XPATH, outputs))


def test_the_quick_start_runs_trains_and_steps(session_lab, firefox):
    shutil.copy(QUICK_START, session_lab.folder / "firefox.ipynb")
    page = "lab/workspaces/firefox/tree/firefox.ipynb"
    firefox.get(f"{session_lab.url}{page}?token={session_lab.token}")
    is_ready = """return window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel
        ?.status === "idle" && !document.getElementById("jupyterlab-splash")"""
    until(firefox, lambda: firefox.execute_script(is_ready))
    for command in ("notebook:clear-all-cell-outputs", "notebook:run-all-cells"):
        firefox.execute_script(f"return window.jupyterapp.commands.execute('{command}')")

    cells = firefox.execute_script(f"return {PANEL}.content.model.toJSON().cells")
    code = [cell for cell in cells if cell["cell_type"] == "code" and cell["source"]]
    assert all(cell["execution_count"] for cell in code)
    assert not [output for cell in code for output in cell["outputs"] if "traceback" in output]
    assert (
        firefox.find_element(By.CSS_SELECTOR, ".jp-OutputArea img[alt*='schedule']").size["width"]
        > 300
    )

    trainer = outputs_with(firefox, "Inspect")[0]

    def steps():
        return int(re.search(r"step\s*([\d,]+)", trainer.text)[1].replace(",", ""))

    press(trainer, "Reset")
    until(firefox, lambda: steps() == 0)
    press(trainer, "Run")
    until(firefox, lambda: steps() > 100)
    press(trainer, "Pause")
    until(firefox, lambda: trainer.find_element(By.XPATH, button("Run")))
    press(trainer, "Inspect")
    until(firefox, lambda: trainer.find_element(By.XPATH, button("Forward")))

    for stepper in outputs_with(firefox, "Forward"):
        press(stepper, "Forward")
        until(firefox, lambda s=stepper: re.search(r"(forward|backward|update) step \d", s.text))
        assert stepper.find_element(By.CSS_SELECTOR, "math").size["width"] > 20
    assert firefox.execute_script(f"return ({FAULTS})({OUTPUTS})") == []
    firefox.execute_script(f"return {PANEL}.sessionContext.shutdown()")
