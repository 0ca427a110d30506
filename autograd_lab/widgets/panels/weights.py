"""The Weights tab: each parameter as a heat map."""

from __future__ import annotations

import math

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.arrays import as_matrix, heat_map
from autograd_lab.display.markup import Html
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.records import Node
from autograd_lab.training import Loop
from autograd_lab.widgets.panels import pictures
from autograd_lab.widgets.panels.columns import ImageFeed

SHOWN = 16  # parameters
TILES = 128  # of one parameter


def weights(loop: Loop, images: ImageFeed | None = None) -> Html:
    nodes = parameter_nodes(loop.program.graph, loop)
    first = min((node.id for node in nodes), default=0)  # it is the one that may read the image
    cards = [_card(n, images[1] if images and n.id == first else None) for n in nodes[:SHOWN]]
    more = f" The first {SHOWN} of {len(nodes)} parameters are shown." * (len(nodes) > SHOWN)
    key = markup.muted("Red is positive and blue is negative." + more)
    return markup.stack(pictures.row(*cards, gap=24), key)


def _card(node: Node, image_shape: tuple[int, int, int] | None) -> Html:
    assert node.leaf is not None
    array = node.leaf.value
    kernels = as_kernels(array, image_shape)
    if kernels is None:
        sheet, room = as_matrix(array), (320, 160)
        is_thinned = 2 * len(sheet) > room[1] or 2 * sheet.shape[1] > room[0]
        left_out = "evenly spaced rows and columns" * is_thinned
    else:
        sheet, room = _sheet(kernels), (480, 240)
        room = max(room[0], 2 * sheet.shape[1]), max(room[1], 2 * len(sheet))  # never thinned
        left_out = f"the first {TILES} of {len(kernels):,} kernels" * (len(kernels) > TILES)
    picture = heat_map(sheet, float(np.abs(array).max()), *room)
    parts = pictures.histogram(array), picture, left_out and markup.muted(f"Shown: {left_out}.")
    return pictures.titled(f"{name_of(node)} {array.shape}", markup.stack(*parts))


def as_kernels(array: Array, image_shape: tuple[int, int, int] | None) -> Array | None:
    """A convolution's weights, or those that read an image, as (count, height, width)."""
    if image_shape and array.ndim == 2 and math.prod(image_shape) in array.shape:
        units = array if array.shape[1] == math.prod(image_shape) else array.T
        array = units.reshape(-1, *image_shape)
    return array.reshape(-1, *array.shape[2:]) if array.ndim == 4 else None


def _sheet(kernels: Array) -> Array:
    return pictures.tiles(kernels[:TILES], 16 if len(kernels) > 32 else min(8, len(kernels)))


def parameter_nodes(graph: Graph, loop: Loop) -> list[Node]:
    """The graph's parameters, frozen ones included. Those that the optimizer holds come first."""
    held = set(loop.learner.optimizer.parameters)
    nodes = [
        node
        for node in graph.nodes.values()
        if node.leaf is not None and (node.op == "parameter" or node.leaf.requires_grad)
    ]
    return sorted(nodes, key=lambda node: node.leaf not in held)


def name_of(node: Node) -> str:
    return markup.shorten(node.name or f"{node.op} {node.module or f'#{node.id}'}")
