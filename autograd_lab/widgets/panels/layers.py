"""The Layers tab: activations, dead units and gradient norms, from one traced run."""

from __future__ import annotations

import math

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Shape
from autograd_lab.debug.trace import Trace
from autograd_lab.display import markup
from autograd_lab.display.markup import Html
from autograd_lab.graph.records import Node
from autograd_lab.training import Loop
from autograd_lab.widgets.panels import pictures
from autograd_lab.widgets.panels.weights import name_of, parameter_nodes

SAMPLES = 128
ROWS = 32
# From an activation's output: where almost no gradient gets through it.
FLAT = {
    "relu": lambda h: h == 0,
    "tanh": lambda h: np.abs(h) > 0.99,
    "sigmoid": lambda h: np.abs(h - 0.5) > 0.495,
}
LAYERS = {
    *FLAT,
    *("leaky_relu", "gelu", "silu", "elu", "softplus"),
    *("batch_norm", "layer_norm", "group_norm", "rms_norm"),
    *("linear", "sparse_linear", "matmul", "einsum", "embedding", "scan"),
    *("conv1d", "conv2d", "conv_transpose2d", "scaled_dot_product_attention"),
}


def layers(loop: Loop) -> Html:
    trace = loop.program.trace(loop.train.spread(SAMPLES))
    graph = trace.schedule.graph
    assert graph is not None
    nodes = [node for node in graph.nodes.values() if node.op in LAYERS]
    parameters = parameter_nodes(graph, loop)
    activations = [
        (
            name_of(node),
            pictures.histogram(values),
            dead_units(node.op, values, graph.tensors[node.outputs[0]].shape or ()),
            gradient_norm(traced(trace, "gradient", node)),
        )
        for node in nodes[:ROWS]
        if (values := traced(trace, "value", node)) is not None
    ]
    gradients = [
        (name_of(node), gradient_norm(traced(trace, "gradient", node)))
        for node in parameters[:ROWS]
    ]
    tables = [
        markup.table(("layer", "activations", "dead units", "gradient norm"), activations, "lcrl"),
        markup.table(("parameter", "gradient norm"), gradients),
    ]
    key = f"On {min(SAMPLES, loop.train.count)} training samples. " * bool(loop.train.axes)
    key += (
        "A dead unit is off or saturated on every sample. Bars span 1e-8 to 100, by powers of 10."
    )
    key += " A scan shows its final state." * any(node.op == "scan" for node in nodes)
    key += f" The first {ROWS} rows are shown." * (max(len(nodes), len(parameters)) > ROWS)
    return markup.stack(pictures.row(*tables, gap=32), markup.muted(key))


def traced(trace: Trace, what: str, node: Node) -> Array | None:
    """A node's "value" or "gradient", unless it was not computed."""
    value = trace.schedule.find(node.outputs[0])[what == "gradient"]
    return None if value is None else trace.arrays[value]


def dead_units(op: str, values: Array, declared: Shape) -> str:
    """How many units pass no gradient for any sample. In an image, a unit is a channel.

    >>> dead_units("relu", np.array([[0.0, 1.0, 0.0], [0.0, 0.0, 2.0]]), (None, 3))
    '1 of 3'
    """
    if op not in FLAT:
        return ""
    fixed = [axis for axis, size in enumerate(declared) if isinstance(size, int)]
    units = [1] if values.ndim == 4 else fixed[-1:]
    dead = FLAT[op](values).all(tuple(axis for axis in range(values.ndim) if axis not in units))
    return f"{np.count_nonzero(dead)} of {dead.size}"


def gradient_norm(gradient: Array | None) -> Html:
    if gradient is None:
        return markup.muted("none")
    with np.errstate(all="ignore"):
        norm = float(np.linalg.norm(gradient.astype(float)))
    share = min(max((math.log10(norm) + 8) / 10, 0), 1) if norm > 0 else 0
    colour = markup.PHASE_COLOURS["backward"]
    return pictures.row(pictures.bar(share, colour), markup.number(norm, 2), gap=6)
