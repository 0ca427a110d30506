from playwright.sync_api import expect

SETUP = """
import numpy as np
import autograd_lab as al
sqrt = al.custom_op(np.sqrt, lambda grad, output, x: grad / (2 * output), "sqrt")
clip = al.custom_op(lambda x: np.clip(x, -2, 2), lambda grad, output, x: grad, "clip")
"""
EXPLORERS = ["al.OpExplorer(sqrt)", "al.OpExplorer(lambda x: x * clip(x))"]


def test_a_students_rule_is_judged_over_the_plot(lab):
    notebook = lab.open([SETUP, *EXPLORERS])
    notebook.run_all()
    right, wrong = (notebook.output(cell).locator(".widget-vbox").last for cell in (1, 2))
    expect(right).to_contain_text("is right. Checked for x from -4 to 4")
    expect(right.locator("math").first).to_be_visible()
    right.locator(".noUi-handle").press("End")
    expect(right).to_contain_text("At x = 4 the value is 2 and the slope is 0.25.")
    expect(wrong).to_contain_text("through clip is wrong: a mask missing")
