"""A position in a trace, and what there is to see there. It needs no browser."""

from __future__ import annotations

from collections import defaultdict

from autograd_lab.core.arrays import Array
from autograd_lab.core.guards import Switch
from autograd_lab.debug.records import ChainTerm, NamedValue, NumberedStep
from autograd_lab.debug.trace import Trace
from autograd_lab.display import chain, latex, markup, typeset
from autograd_lab.display.arrays import brief_html
from autograd_lab.display.bodies import is_body, results_of
from autograd_lab.display.dot import shape_text
from autograd_lab.display.iteration_page import iteration_html, iterations_of
from autograd_lab.display.markup import PHASE_COLOURS, Html
from autograd_lab.display.schedule_pages import source_html, step_remarks, step_storage
from autograd_lab.display.trace_pages import finding_html, rule_html
from autograd_lab.errors import GraphError
from autograd_lab.widgets.stepper_scene import scene_of

MOST_ARRAYS = 4  # inputs shown for one step
UPSTREAM = "upstream gradient"
MOST_TERMS = 4
MOST_ELEMENTS = 4_000_000  # of an array that is summed up on every move


class Walk:
    """Position 0 is before the first step, and position n is just after step n.

    >>> a = al.tensor(3.0, name="a")
    >>> walk = Walk(al.trace((a * a).named("y")))
    >>> walk.position = 1
    >>> walk.step.op, float(walk.result), walk.last
    ('multiply', 9.0, 5)
    """

    def __init__(self, trace: Trace, height: int | None = None) -> None:
        if not isinstance(trace, Trace):
            raise GraphError(
                f"a stepper walks a trace, not {type(trace).__name__}. "
                "Make one with al.trace(tensor) or program.trace(X, y)."
            )
        self.trace, self.last, self._position = trace, len(trace.schedule), 0
        self._iteration = 0
        self.scene = scene_of(trace, height)
        self.finding = trace.first_nonfinite()
        self._terms: dict[NamedValue, list[ChainTerm]] = defaultdict(list)
        for term in trace.schedule.terms:
            if trace.arrays[term.term] is not None:
                # A gradient that is only handed on takes no step, so it shows where it was made.
                for node in chain.own_steps(term) or [term.term.tensor]:
                    self._terms[trace.schedule.values[node]].append(term)

    @property
    def position(self) -> int:
        return self._position

    @position.setter
    def position(self, position: int) -> None:
        if position not in range(self.last + 1):
            raise IndexError(f"the positions are 0 to {self.last}, and not {position!r}")
        if position != self._position:
            self._position, self._iteration = int(position), 0

    @property
    def iterations(self) -> int:
        """How often the step ran a body: a loop's length, 1 for a checkpoint, and otherwise 0."""
        return iterations_of(self.trace, self.step) if self.step else 0

    @property
    def iteration(self) -> int:
        return self._iteration

    @iteration.setter
    def iteration(self, iteration: int) -> None:
        if iteration not in range(max(self.iterations, 1)):
            if not self.iterations:
                raise IndexError(f"position {self.position} is not at a loop that has run")
            raise IndexError(f"the iterations are 0 to {self.iterations - 1}, not {iteration!r}")
        self._iteration = int(iteration)

    @property
    def step(self) -> NumberedStep | None:
        return self.trace.schedule[self.position - 1] if self.position else None

    @property
    def result(self) -> Array | None:
        """What the step computed. None at the start, and on a branch that was not taken."""
        return self.trace.arrays[self.step.output] if self.step else None

    @property
    def terms(self) -> list[ChainTerm]:
        """The uses of the chain rule that the step is a part of."""
        return self._terms.get(self.step.output, []) if self.step else []

    @property
    def _served(self) -> ChainTerm | None:
        """The term that the step works on, as against one that only hands its result on."""
        output = self.step.output if self.step else None
        return next((term for term in self.terms if term.upstream is not output), None)

    def picture(self) -> Html:
        return self.scene.at(self.step)

    def card(self) -> Html:
        """The step in words, formulas, numbers and code."""
        step = self.step
        if step is None:
            sources = [value for value in self.trace.forward.values() if value.tensor.op is None]
            return markup.stack(
                markup.heading("Start", f"{markup.count(self.last, 'step')} to go"),
                markup.beside(*(self._array(str(v.role), v) for v in sources[: 2 * MOST_ARRAYS])),
            )
        title = markup.badge(f"{step.phase} step {step.number}", PHASE_COLOURS[step.phase])
        has_source = not is_body(self.trace.schedule)
        cost = [markup.count(step.flops, "FLOP"), step_storage(step) if has_source else ""]
        heading = markup.heading(title, markup.shorten(step.op), *step_remarks(step), *cost)
        formula = typeset.math_line(chain.step_formula(self.trace, step, True, self._served))
        code = source_html(step.code) if has_source else ""
        is_culprit = self.finding is not None and self.finding.step is step
        return markup.stack(
            heading,
            finding_html(self.finding) if self.finding and is_culprit else "",
            self._branch(step),
            markup.beside(markup.stack(formula, code), self._rules(step)),
            iteration_html(self.trace, step.number, self.iteration) if self.iterations else "",
            markup.heading("The whole step") if self.iterations else "",
            self._arrays(step) if self.trace.ran(step) else "",
        )

    def _branch(self, step: NumberedStep) -> Html | None:
        arrays, name = self.trace.arrays, self.trace.name_of
        known = [(value, side, arrays[value]) for value, side in step.guard]
        facts = [f"{name(v)} is {bool(array)}" for v, _, array in known if array is not None]
        if not facts:
            return None
        because = markup.shorten(" and ".join(facts), 120)
        if not self.trace.ran(step):
            return markup.note(f"Skipped: {because}, so this branch is not taken.")
        where = (
            "This branch is taken" if isinstance(step.operation, Switch) else "On the branch taken"
        )
        return markup.note(f"{where}: {because}.", colour=markup.ORANGE)

    def _rules(self, step: NumberedStep) -> Html | None:
        rules = []
        for term in self.terms[:MOST_TERMS]:
            forward = typeset.math(chain.step_formula(self.trace, term.step))
            through = markup.muted(f"chain rule through step {term.step.number}, ", forward)
            rule = rule_html(self.trace, term, with_sum=term.total is step.output)
            rules.append(markup.note(through, rule, colour=PHASE_COLOURS["backward"]))
        return markup.stack(*rules) if rules else None

    def _arrays(self, step: NumberedStep) -> Html:
        term, is_backward = self._served, step.phase == "backward"
        is_sum = term is not None and term.total is step.output and term.total is not term.term
        roles = {term.upstream: UPSTREAM} if term and not is_sum else {}
        for value in step.inputs[:MOST_ARRAYS]:
            if not latex.literal(value.tensor):
                role = "saved value" if value.saved else UPSTREAM if value.gradient_of else "input"
                roles.setdefault(value, role if is_backward and not is_sum else "input")
        for x in results_of(self.trace.schedule, step.number)[:MOST_ARRAYS]:
            roles[self.trace.schedule.values[x]] = "running sum" if is_sum else "result"
        return markup.beside(*(self._array(role, value) for value, role in roles.items()))

    def _array(self, role: str, value: NamedValue) -> Html:
        name = typeset.math(chain.symbol(self.trace, value, self._served).latex)
        # So tall a line that a bar or a subscript does not push it out of its row.
        title = markup.tag("div", markup.muted(role, " "), name, style="line-height:34px")
        if value.tensor.size > MOST_ELEMENTS:
            return markup.stack(title, shape_text(value.shape))
        body = brief_html(self.trace.arrays[value], most=16, width=128, height=64)
        return markup.stack(title, body)
