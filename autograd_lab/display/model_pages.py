"""How ops, modules and optimizers show themselves."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

from autograd_lab.core.context import Setting, Site
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.display import latex, markup, typeset
from autograd_lab.display.dot import shape_text
from autograd_lab.display.formula import formulas_html
from autograd_lab.display.markup import Html
from autograd_lab.errors import GraphError
from autograd_lab.nn import Module
from autograd_lab.optim import Optimizer
from autograd_lab.tracing.tracer import is_parameter

MOST_LAYERS = 80
MOST_WEIGHTS = 6  # listed for one layer


def op_html(op: Op) -> Html:
    return markup.stack(markup.heading(markup.shorten(repr(op), 100)), formulas_html(op))


def function_text(function: Any) -> str:
    """The call, without its annotations, and the docstring's first paragraph."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    summary = " ".join((function.__doc__ or "").split("\n\n")[0].split())
    return f"{function.__name__}{bare}\n{summary}".replace("<class 'numpy.float32'>", "float32")


def function_html(function: Any) -> Html:
    call, summary = function_text(function).split("\n")
    return markup.stack(markup.heading(markup.code(call)), summary, formulas_html(function))


def module_html(module: Module) -> Html:
    layers = module.named_modules()
    owned: dict[str, list[tuple[str, Tensor]]] = {path: [] for path, _ in layers}
    parameters = [(name, x) for name, x in module.named_variables() if is_parameter(x)]
    for name, weight in parameters:
        path = name
        while path not in owned:
            path = path.rpartition(".")[0]
        owned[path].append((name.removeprefix(path).lstrip("."), weight))

    rows = []
    for path, layer in layers[:MOST_LAYERS]:
        if path or owned[path] or len(layers) == 1:
            name = markup.tag(
                "span", markup.shorten(path), style=f"margin-left:{path.count('.')}em"
            )
            settings = markup.muted(" ", markup.shorten(layer.settings(), 120))
            size = _size(weight for _, weight in owned[path])
            kind = markup.join([type(layer).__name__, settings])
            rows.append((name, kind, _shapes(owned[path]), f"{size:,}" if size else ""))
    total = _size(weight for _, weight in parameters)
    frozen = _size(weight for _, weight in parameters if not weight.requires_grad)
    return markup.stack(
        markup.heading(
            type(module).__name__,
            markup.count(total, "parameter"),
            f"{frozen:,} frozen" if frozen else "",
            "training mode" if module.training else "evaluation mode",
        ),
        markup.table(("name", "layer", "shapes", "parameters"), rows, "lllr"),
        markup.more(len(layers) - MOST_LAYERS, "layer"),
    )


def _size(weights: Iterable[Tensor]) -> int:
    return sum(int(weight.size) for weight in weights)


def _shapes(weights: list[tuple[str, Tensor]]) -> str:
    shapes = [
        f"{markup.shorten(name)} {shape_text(x.shape)}{'' if x.requires_grad else ' (frozen)'}"
        for name, x in weights[:MOST_WEIGHTS]
    ]
    return ", ".join(shapes + ["…"] * (len(weights) > MOST_WEIGHTS))


def optimizer_html(optimizer: Optimizer) -> Html:
    weights = optimizer.parameters
    size = f"{markup.count(_size(weights), 'parameter')} in {markup.count(len(weights), 'tensor')}"
    taken = f"{markup.count(optimizer.steps, 'step')} taken"
    heading = markup.heading(markup.shorten(repr(optimizer), 200), size, taken)
    step = optimizer.steps + 1
    numbers = optimizer.coefficients(optimizer.learning_rate(optimizer.steps), step)
    try:
        lines = update_rule(optimizer, list(numbers))
    except GraphError:  # the rule reads values, so it has no graph to print
        return heading
    now = ", ".join(f"{name} = {markup.number(value)}" for name, value in numbers.items())
    clipping = " The gradients are clipped first." if optimizer.max_grad_norm is not None else ""
    return markup.stack(
        heading,
        markup.note(*map(typeset.math_line, lines), colour=markup.PHASE_COLOURS["update"]),
        markup.muted(f"w is a weight and g its gradient. At step {step:,}, {now}.{clipping}"),
    )


@Setting(lazy=True, recording=True, branches=(), site=Site())
def update_rule(optimizer: Optimizer, coefficients: list[str]) -> list[str]:
    r"""The assignments of one update, printed from the graph that `update` builds.

    >>> print(*update_rule(optim.SGD([al.parameter([1.0])]), ["lr"]))
    w \leftarrow w - \mathrm{lr} \cdot g
    """
    like = optimizer.parameters[0]
    shape = like.shape or (1,)
    weight, grad, *slots = (
        Placeholder(name, shape, like.dtype, "input") for name in ("w", "g", *optimizer.slots)
    )
    numbers = {name: Placeholder(name, (), like.dtype, "input") for name in coefficients}
    state: dict[str, Tensor] = dict(zip(optimizer.slots, slots))
    new_weight, new_state = optimizer.update(weight, grad, state, **numbers)
    assigned: dict[Tensor, str] = {}

    def known(x: Tensor) -> latex.Formula | None:
        if x.op is not None and x not in assigned:
            return None
        name = assigned.get(x) or x.name or "c"
        return latex.literal(x) or latex.Formula(latex.symbol(name), is_scalar=not x.shape)

    lines = []
    for name, new in sorted([*new_state.items(), ("w", new_weight)], key=lambda p: p[1].serial):
        (rule,), parts = latex.expand([new], known, latex.numbered_parts())
        lines += [*parts, rf"{latex.symbol(name)} \leftarrow {rule.latex}"]
        assigned[new] = name
    return lines
