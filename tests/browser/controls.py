"""What the tests of the live widgets do with a cell's output."""

import re

from tests.browser.harness import expect

LAPTOP = {"width": 1280, "height": 720, "file_browser": True}


class Controls:
    def __init__(self, output):
        self.output = output

    def button(self, name):
        return self.output.get_by_role("button", name=name)

    def shows(self, pattern):
        expect(self.output).to_contain_text(re.compile(pattern, re.DOTALL), use_inner_text=True)

    def start(self):
        self.button("Run").click()
        self.shows("steps/s")

    def pause(self):
        self.button("Pause").click()
        expect(self.button("Run")).to_be_visible()

    def nudge(self, label, key):
        slider = self.output.locator(".widget-hslider", has_text=label)
        before = slider.inner_text()
        slider.locator(".noUi-handle, .ui-slider-handle").press(key)  # ipywidgets 8 or 7
        expect(slider).not_to_have_text(before, use_inner_text=True)

    def fit_the_window(self, *parts):
        """Asserts that these are wholly in view together with Run."""
        self.button("Run").evaluate("button => button.scrollIntoView({block: 'start'})")
        for part in (self.button("Run"), *parts):
            expect(part).to_be_in_viewport(ratio=0.98)
