import re

import ipywidgets
import pytest

import autograd_lab as al
from autograd_lab.widgets.stepper_walk import Walk
from tests.display.things import (
    AWKWARD,
    Page,
    X,
    Y,
    branching,
    checkpointed,
    classifier,
    horner,
    plain,
    textbook,
    words,
)

TRACES = {
    "circuit": lambda: al.trace(textbook()),
    "branch": lambda: al.trace(branching()),
    "branch of arrays": lambda: al.trace(branching([1.0] * 5)),
    "loop": lambda: al.trace(horner()),
    "checkpoint": lambda: al.trace(checkpointed()),
    "plain": lambda: classifier()[2].trace(X, Y),
    "optimized": lambda: classifier()[2].trace(X, Y, optimized=True),
}


def card_at(walk, position):
    walk.position = position
    return plain(Page(walk.card()).text)


def find(walk, **wanted):
    steps = walk.trace.schedule
    return next(s.number for s in steps if all(getattr(s, k) == v for k, v in wanted.items()))


@pytest.mark.parametrize("make", TRACES.values(), ids=TRACES.keys())
def test_every_step_shows_its_line_and_lights_one_node_of_a_fixed_layout(make):
    walk, layouts = Walk(make()), set()
    for step in walk.trace.schedule:
        card = card_at(walk, step.number)
        assert f"{step.phase} step {step.number}" in card and step.code in card
        (svg,) = Page(walk.picture()).svgs
        (lit,) = re.findall(r"#(\w+)>:first-child\{fill", svg)
        assert {str(step.number), str(step.origin)} & set(words(svg, lit))
        layouts.add(re.sub("<style>.*</style>|<text.*?</text>", "", svg))
    assert len(layouts) == 1


def test_a_tall_schedule_keeps_the_lit_step_in_view():
    walk = Walk(TRACES["plain"](), height=300)
    for step in walk.trace.schedule:
        (svg,) = Page(walk.scene.at(step)).svgs
        top, height = map(float, re.search(r'viewBox="0 (\S+) \S+ (\S+)"', svg).groups())
        shift = float(re.search(r"translate\(\S+ ([^)]+)\)", svg)[1])
        y = shift + float(re.search(rf'id="step{step.number}">.*? y="([^"]+)"', svg)[1])
        assert height == 300 and top + 15 < y < top + height - 15


def test_a_circuit_hides_what_is_not_computed_yet():
    walk = Walk(al.trace(textbook()))

    def hidden(position):
        walk.position = position
        return set(re.findall(r'#w_(\w+) \[fill="#(\w+)"', walk.scene.css(walk.step)))

    value, gradient = "0072b2", "d55e00"
    assert {("f", value), ("a", gradient)} <= hidden(0) and ("a", value) not in hidden(0)
    assert ("f", value) not in hidden(5) and ("a", gradient) in hidden(walk.last - 1)
    assert not hidden(walk.last)


def test_a_backward_step_shows_the_upstream_gradient_the_rule_and_the_result():
    walk = Walk(al.trace(textbook()))
    card = card_at(walk, find(walk, op="divide"))
    assert "upstream gradient" in card and "saved value" in card
    assert r"\frac{~t_{1}}{a} = \frac{1}{2} = 0.5" in card and walk.result == 0.5


def test_a_fork_shows_its_running_sum():
    walk = Walk(al.trace(textbook()))
    assert "~a = 5 + 0.5 = 5.5" not in card_at(walk, walk.last - 1)
    assert words(Page(walk.picture()).svgs[0], "w_a") == ["2", "5"]
    assert "~a = 5 + 0.5 = 5.5" in card_at(walk, walk.last)
    assert words(Page(walk.picture()).svgs[0], "w_a") == ["2", "5.5"]


def test_one_operands_share_is_not_written_as_the_whole_derivative():
    x = al.parameter(3.0, "x")
    partial = r"\frac{\partial y}{\partial x}"
    walk = Walk(al.trace((x * x).named("y")))
    cards = " ".join(card_at(walk, position) for position in range(walk.last + 1))
    assert f"{partial} =" not in cards
    for operand in "12":
        share = rf"({partial})_{{\text{{operand {operand}}}}}"
        assert rf"{share} = ~y \cdot x = 1 \cdot 3 = 3" in cards
    assert "~x = 3 + 3 = 6" in cards

    walk = Walk(al.trace((al.sin(x).named("s") * x).named("y")))
    cards = " ".join(card_at(walk, position) for position in range(walk.last + 1))
    assert f"{partial} =" not in cards and "Only the share of operand 2: x enters" in cards
    assert r"\frac{\partial y}{\partial s} =" in cards


def test_it_says_which_branch_is_taken():
    walk = Walk(al.trace(branching()))
    assert "On the branch taken: positive is True" in card_at(walk, find(walk, op="square"))
    assert "Skipped: positive is True" in card_at(walk, find(walk, op="exp"))
    assert walk.result is None


def test_the_step_that_made_a_nan_says_so_and_names_stay_text():
    walk = Walk(al.trace(al.sqrt(-al.parameter(1.0, AWKWARD))))
    assert "first NaN" not in card_at(walk, 1) and "first NaN" in card_at(walk, 2)
    walk.position = 1
    assert "<b>&" not in walk.card()


def test_buttons_slider_and_play_move_together_and_stop_at_the_ends():
    stepper = al.Stepper(al.trace(textbook()))
    assert isinstance(stepper, ipywidgets.Box) and stepper.back_button.disabled
    stepper.forward_button.click()
    stepper.forward_button.click()
    stepper.back_button.click()
    assert stepper.position == stepper.slider.value == stepper.play.value == 1
    stepper.play.value = 3
    assert "forward step 3" in stepper.card.value
    stepper.slider.value = stepper.slider.max
    stepper.forward()
    assert stepper.position == len(stepper.walk.trace.schedule) and stepper.forward_button.disabled


def test_a_loop_steps_by_iteration_and_each_carry_out_is_the_next_carry_in():
    stepper = al.Stepper(al.trace(horner()))
    assert stepper.loop_controls.layout.display == "none"
    stepper.forward()
    assert stepper.loop_controls.layout.display is None and stepper.earlier_button.disabled
    for t, (before, after) in enumerate([(1, 1.5), (1.5, 2.75), (2.75, 4.375)]):
        card = Page(stepper.card.value).text
        assert stepper.iteration == t and f"{{carry}} = {before}$" in card
        assert f"v[{t}] = {t + 1}$" in card and f"{{carry}} = u_{{2}} = {after}$" in card
        assert rf"= {before} \cdot 0.5 = {before / 2}$" in card
        stepper.later_button.click()
    assert stepper.iteration == 2 and stepper.later_button.disabled
    stepper.forward()
    assert stepper.iteration == 0 and stepper.loop_controls.layout.display == "none"


def test_the_reverse_loop_goes_in_the_order_in_which_it_ran():
    stepper = al.Stepper(al.trace(horner()))
    stepper.position = stepper.walk.last
    for iteration, (row, gradient) in enumerate([(2, 1), (1, 0.5), (0, 0.25)]):
        stepper.iteration = iteration
        card = plain(Page(stepper.card.value).text)
        assert stepper.iteration_slider.value == iteration and f"row t = {row}" in card
        assert re.search(rf"~v\[{row}\] = \S+ = {gradient}\$", card)


def test_an_iteration_that_did_not_run_is_refused():
    stepper = al.Stepper(al.trace(horner()))
    with pytest.raises(IndexError, match="not at a loop"):
        stepper.iteration = 1
    stepper.position, stepper.iteration = 1, 2
    with pytest.raises(IndexError, match="iterations are 0 to 2"):
        stepper.iteration = 3
    assert repr(stepper) == "Stepper(at step 1 of 4, iteration 2)"


def test_a_checkpoint_and_its_recomputation_show_their_bodies():
    walk = Walk(al.trace(checkpointed()))
    for op in ("checkpoint", "recompute"):
        assert r"\tanh(0.25) = 0.2449" in card_at(walk, find(walk, op=op))


def test_a_body_is_walked_without_code_or_buffers():
    walk = Walk(al.trace(horner()).iteration(1, 2))
    card = card_at(walk, 2)
    assert walk.result == 4.375 and "buffer" not in card and "add(" not in card


def test_a_trace_with_no_steps_has_only_a_start():
    stepper = al.Stepper(al.trace(al.tensor(3)))
    stepper.forward()
    assert stepper.position == 0 and "Start" in stepper.card.value


def test_bad_input_is_refused_and_moves_nothing():
    with pytest.raises(al.GraphError, match=r"not Tensor\. Make one with al\.trace"):
        al.Stepper(textbook())
    with pytest.raises(ValueError, match="height"):
        al.Stepper(al.trace(textbook()), height=10)
    stepper = al.Stepper(al.trace(textbook()))
    with pytest.raises(IndexError, match="positions are 0 to"):
        stepper.position = 99
    assert stepper.position == 0
