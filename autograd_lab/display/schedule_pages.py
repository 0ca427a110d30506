"""How graphs, programs, schedules and their parts show themselves."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from pygments.lexers import PythonLexer
from pygments.token import Token

from autograd_lab.compiler.passes.nesting import Recall
from autograd_lab.debug.profile import Profile
from autograd_lab.debug.records import NamedValue, NumberedStep, Passes
from autograd_lab.debug.schedule import Schedule
from autograd_lab.debug.trace import Trace
from autograd_lab.display import markup
from autograd_lab.display.bodies import Body, Ends, caption, is_body, listed, results_of, settings
from autograd_lab.display.dot import shape_text
from autograd_lab.display.figures import drawing_of
from autograd_lab.display.folding import module_title
from autograd_lab.display.graph_figure import kernel_choice
from autograd_lab.display.markup import PHASE_COLOURS, Html
from autograd_lab.display.memory_chart import memory_html
from autograd_lab.display.step_boxes import spelled_out
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.view import View
from autograd_lab.ir.block import BlockOp
from autograd_lab.runtime.program import Program

MOST_STEPS = 120  # in a table
MOST_LINES = 250
MOST_EXAMPLES = 4
LARGE = 1000  # nodes or steps, past which a repr leaves out what is slow to work out
HUGE = 20_000  # steps, past which a repr leaves the drawing to `draw()`
TOKEN_STYLES = {
    Token.Comment: "opacity:0.6;font-style:italic",
    Token.Keyword: f"color:{markup.GREEN};font-weight:bold",
    Token.Operator.Word: f"color:{markup.GREEN};font-weight:bold",
    Token.Name.Function: "color:#2B8FD0;font-weight:bold",  # a blue for light and dark alike
}


def graph_html(graph: Graph | View) -> Html:
    title = "View" if isinstance(graph, View) else markup.shorten(graph.name or "Graph", 80)
    loose = sum(len(node.loose_ends) for node in list(graph.nodes.values()))
    weights = sum(weight.size for weight in graph.parameters())
    heading = markup.heading(
        title,
        markup.count(len(graph.nodes), "node"),
        markup.count(weights, "trainable parameter") if weights else "",
        markup.badge(markup.count(loose, "loose end"), markup.VERMILION) if loose else "",
    )
    return markup.stack(heading, drawing_of(graph).html())


def program_forms(program: Program) -> tuple[str, Html]:
    if program.feeds and not program.placeholders:
        hint = (
            "It takes its shapes from the data, so there is nothing to draw yet. Call program.loss "
            "or program.step once, or make a Trainer, and then show it again."
        )
        heading = markup.heading("Program", f"feeds {', '.join(program.feeds)}")
        return repr(program), markup.stack(heading, markup.muted(hint))
    graph = program.graph

    def only_the_graph(reason: str) -> tuple[str, Html]:
        return repr(program), markup.stack(markup.heading("Program", reason), graph_html(graph))

    if len(graph.nodes) > LARGE:
        return only_the_graph("Its schedule takes a while to build: see program.schedule().")
    try:
        schedule = program.schedule()
    except (GraphError, ShapeError) as error:  # other sizes, or another kind of call, may work
        return only_the_graph(f"It has no {program.main_kind} schedule to draw: {error}")
    text = f"{program!r}\n{_title(schedule)}: {', '.join(_totals(schedule))}"
    hint = "program.schedule() adds the table of steps, the source, the memory plan and the passes."
    optimizer = "" if program.optimizer is None else type(program.optimizer).__name__
    heading = markup.heading(_title(schedule), *_totals(schedule), optimizer)
    return text, markup.stack(heading, drawing_of(schedule).html(), markup.muted(hint))


def _title(schedule: Schedule) -> str:
    sizes = ", ".join(f"{name}={size}" for name, size in schedule.sizes.items())
    style = "Optimized" if schedule.optimized else "Plain"
    style += " native" * (schedule.backend == "native")
    return f"{style} schedule of {schedule.kind}{f' for {sizes}' if sizes else ''}"


def _totals(schedule: Schedule) -> list[str]:
    flops = [markup.count(schedule.flops, "FLOP")] if len(schedule) <= LARGE else []
    memory = f"{markup.byte_size(schedule.peak_bytes)} of buffers"
    return [markup.count(len(schedule), "step"), *flops, memory]


def schedule_forms(schedule: Schedule) -> tuple[str, Html]:
    if is_body(schedule):
        heading = markup.heading("Body", markup.count(len(schedule), "step"))
        steps = markup.fold("Steps", steps_html(schedule))
        return repr(schedule), markup.stack(heading, picture_html(schedule, len(schedule)), steps)
    records = schedule.graph.nodes.values() if schedule.graph else ()
    sparse = [f"{node.describe()} has {c}." for node in records if (c := kernel_choice(node))]
    top = [
        markup.heading(_title(schedule), *_totals(schedule)),
        picture_html(schedule, len(schedule)),
        *map(markup.muted, sparse[:MOST_EXAMPLES]),
    ]
    passes = markup.fold("Passes", passes_html(schedule.passes))
    if len(schedule) > LARGE:
        hint = markup.muted("For the details, see schedule[i], .source and .memory_plan.")
        text = f"{_title(schedule)}: {', '.join(_totals(schedule))}"
        return text, markup.stack(*top, passes, hint)
    return repr(schedule), markup.stack(
        *top,
        markup.fold("Steps", steps_html(schedule)),
        markup.fold("Generated source", source_html(schedule.source)),
        markup.fold("Memory plan", memory_html(schedule.memory_plan)),
        passes,
    )


def picture_html(thing: Schedule | Trace, steps: int) -> Html:
    if steps > HUGE:
        return markup.muted("Drawing this many steps takes a moment: call .draw().")
    return drawing_of(thing).html()


def step_badge(step: NumberedStep, prefix: str = "") -> Html:
    return markup.badge(f"{prefix}{step.number} {step.phase}", PHASE_COLOURS[step.phase])


def step_call(step: NumberedStep, results: Sequence[NamedValue]) -> Html:
    left = listed([value.name for value in results], 4, 80)
    operands = listed([spelled_out(value.tensor) or value.name for value in step.inputs], 6, 80)
    arguments = ", ".join(filter(None, [operands, *settings(step.operation)]))
    return markup.code(f"{left} = {markup.shorten(step.op)}({arguments})")


def step_storage(step: NumberedStep) -> str:
    if step.buffer is None:
        return "a view" if step.operation.is_view else "no buffer"
    return step.buffer + ", in place" * step.in_place


def step_remarks(step: NumberedStep, prefix: str = "") -> list[str]:
    guard = " and ".join(value.name if side else f"not {value.name}" for value, side in step.guard)
    remarks = [
        markup.shorten(module_title(step.module)),
        isinstance(step.operation, Recall) and "a checkpoint is computed again from here",
        step.origin and f"differentiates step {prefix}{step.origin}",
        any(value.saved for value in step.outputs) and "saved for backward",
        step.loop and f"in loop {step.loop}",
        guard and markup.shorten(f"only if {guard}", 80),
    ]
    return [str(remark) for remark in remarks if remark]


def steps_html(schedule: Schedule) -> Html:
    rows = [*itertools.islice(_step_rows(schedule), MOST_STEPS)]
    table = markup.table(("step", "computes", "shape", "FLOPs", "writes to", ""), rows, "lllr")
    total = sum(1 for _ in schedule.block.all_steps())
    return markup.stack(table, markup.more(total - MOST_STEPS, "step"))


def _step_rows(
    schedule: Schedule, prefix: str = "", ends: Ends = None
) -> Iterator[tuple[object, ...]]:
    """Each step, and indented under it those of its body."""
    indent = f"padding-left:{20 * prefix.count('.')}px"
    for step in schedule:
        results = [schedule.values[x] for x in results_of(schedule, step.number, ends)]
        runs = [caption(step.operation)] if isinstance(step.operation, BlockOp) else []
        yield (
            markup.tag("div", step_badge(step, prefix), style=indent),
            markup.tag("div", step_call(step, results), style=indent),
            listed([shape_text(value.shape) for value in results], 4),
            f"{step.flops:,}",
            "" if is_body(schedule) else step_storage(step),
            markup.muted(" · ".join(runs + step_remarks(step, prefix))),
        )
        if runs:
            body = Body(schedule, step.number, ends)
            yield from _step_rows(body.schedule, f"{prefix}{step.number}.", body.ends)


def source_html(source: str) -> Html:
    lines = source.splitlines()
    shown = "\n".join(markup.shorten(line, 200) for line in lines[:MOST_LINES])
    tokens = [*PythonLexer(ensurenl=False).get_tokens(shown), (Token.Text, "")]
    parts = []
    for (kind, word), (_, following) in itertools.pairwise(tokens):
        kind = Token.Name.Function if kind in Token.Name and following == "(" else kind
        style = next((style for family, style in TOKEN_STYLES.items() if kind in family), None)
        parts.append(markup.tag("span", word, style=style) if style else word)
    box = f"background-color:{markup.tint(markup.GREY, 0.1)};padding:6px 10px;margin:4px 0"
    code = markup.tag(
        "div", *parts, style=f"{box};{markup.MONOSPACE};white-space:pre;overflow-x:auto"
    )
    return markup.stack(code, markup.more(len(lines) - MOST_LINES, "line"))


def passes_html(passes: Passes) -> Html:
    rows, back_end = [], ""
    for each in passes:
        if each.back_end != back_end:
            back_end = each.back_end
            note = "The schedule is now finished. These passes change only its source."
            rows.append((markup.muted(f"For {back_end}:"), "", markup.muted(note)))
        changes = [pair for pair in dict.fromkeys(each.examples) if pair.before != pair.after]
        examples = [
            (markup.code(markup.shorten(before, 120)), "→", markup.code(markup.shorten(after, 120)))
            for before, after in changes[:MOST_EXAMPLES]
        ]
        what = markup.muted("Nothing to change.")
        if each.changed:
            table = markup.table(("before", "", "after"), examples)
            details = markup.fold(markup.count(each.changed, "change"), table) if examples else ""
            what = markup.stack(each.reason, details)
        rows.append(
            (
                markup.tag("b", each.name),
                f"{each.steps_before:,}\u00a0→\u00a0{each.steps_after:,}",
                what,
            )
        )
    return markup.table(("pass", "steps", "why, and what changed"), rows)


def profile_html(profile: Profile) -> Html:
    slowest = sorted(profile.seconds, key=profile.seconds.__getitem__, reverse=True)[:MOST_STEPS]
    longest = max(profile.seconds.values(), default=0) or 1
    rows = []
    for step in sorted(slowest, key=lambda step: step.number):
        seconds = profile.seconds[step]
        size = f"width:{round(200 * seconds / longest)}px;height:10px"
        bar = markup.tag("div", style=f"{size};background-color:{PHASE_COLOURS[step.phase]}")
        share = f"{seconds / (profile.total or 1):.0%}"
        call = step_call(step, step.outputs)
        rows.append((step_badge(step), call, f"{seconds * 1e6:,.1f}", share, bar))
    phases = [f"{phase} {time * 1e6:,.1f} µs" for phase, time in profile.by_phase().items()]
    return markup.stack(
        markup.heading("Time per step", f"{profile.total * 1e6:,.1f} µs in all", *phases),
        markup.table(("step", "computes", "µs", "share", ""), rows, "llrr"),
        markup.more(len(profile.seconds) - MOST_STEPS, "faster step"),
        markup.muted(
            f"Each kernel alone, the best of {markup.count(profile.repeats, 'run')}. A step that "
            "is only a view, or whose work another step does, takes no time."
        ),
    )
