"""The Weights tab: each parameter as a heat map."""

from __future__ import annotations

import math

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.arrays import heat_map
from autograd_lab.display.markup import Html
from autograd_lab.graph.records import Node
from autograd_lab.training import Loop
from autograd_lab.widgets.panels import pictures

SHOWN = 16  # parameters
FILTERS = 32  # of one layer


def weights(loop: Loop) -> Html:
    nodes = parameter_nodes(loop)
    images = pictures.image_feed(loop)
    cards = []
    for position, node in enumerate(nodes[:SHOWN]):
        assert node.leaf is not None
        array = node.leaf.value
        sheet = as_sheet(array, images[1] if images and position == 0 else None)
        room = (480, 240) if np.isnan(sheet).any() else (320, 160)  # tiles must not be thinned
        picture = heat_map(sheet, float(np.abs(array).max()), *room)
        cards.append(
            pictures.titled(
                f"{name_of(node)} {array.shape}", markup.stack(pictures.histogram(array), picture)
            )
        )
    more = f" The first {SHOWN} of {len(nodes)} parameters are shown." * (len(nodes) > SHOWN)
    key = markup.muted("Red is positive and blue is negative." + more)
    return markup.stack(pictures.row(*cards, gap=24), key)


def as_sheet(array: Array, image_shape: tuple[int, int, int] | None) -> Array:
    """Filters, and weights that read an image, as tiles. Any other parameter as it is."""
    if image_shape and array.ndim == 2 and math.prod(image_shape) in array.shape:
        units = array if array.shape[1] == math.prod(image_shape) else array.T
        array = units[:FILTERS].reshape(-1, *image_shape)
    if array.ndim == 4:
        filters = array.reshape(-1, *array.shape[2:])[:FILTERS]
        return pictures.tiles(filters, columns=min(8, len(filters)))
    return array


def parameter_nodes(loop: Loop) -> list[Node]:
    """The graph's parameters, frozen ones included."""
    return [
        node
        for node in loop.program.graph.nodes.values()
        if node.leaf is not None and (node.op == "parameter" or node.leaf.requires_grad)
    ]


def name_of(node: Node) -> str:
    return markup.shorten(node.name or f"{node.op} {node.module or f'#{node.id}'}")
