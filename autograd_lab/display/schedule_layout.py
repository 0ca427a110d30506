"""Sorts a schedule's steps into the boxes and bands of its drawing.

A band holds one node of the graph: its forward steps, and beside them the backward steps that
differentiate it. A long schedule folds, so that a box holds many steps and a band many nodes.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, field

from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.schedule import Schedule
from autograd_lab.display.folding import chunks, fold_by_module, module_title, summary
from autograd_lab.display.graph_figure import kernel_choice
from autograd_lab.graph.capture import ModulePaths
from autograd_lab.ir.block import BlockOp

MOST_ROWS = 48  # drawn step by step
MOST_BANDS = 20  # when folded
MOST_BODIES = 8  # steps with a body that keep a box of their own among folded ones
MOST_BODY_BOXES = 6  # in a folded body

Box = list[Tensor]  # the nodes of one step, or of several


@dataclass
class Band:
    module: str
    title: str
    op: str = ""  # the user's op, and for a sparse layer its kernel
    forward: list[Box] = field(default_factory=list)
    backward: list[Box] = field(default_factory=list)


def arrange(schedule: Schedule, fold: bool | None) -> tuple[list[Band], list[Box]]:
    """The bands, and the boxes of the update."""
    bands = _bands(schedule)
    rows = sum(max(len(band.forward), len(band.backward)) for band in bands)
    if rows > MOST_ROWS if fold is None else fold:
        groups = fold_by_module([band.module for band in bands], MOST_BANDS)
        apart = _holders(schedule, MOST_BODIES)
        bands = [_merged(g.title, [bands[i] for i in g.members], apart) for g in groups]
        rows = len(bands)
    update = [[node] for node in schedule.nodes if node.site.phase == "update"]
    if len(update) > MOST_ROWS if fold is None else fold:
        update = _by_weight(schedule, update, max(rows, MOST_BANDS // 2))
    return bands, update


def body_boxes(body: Schedule, room: int | None) -> list[Box]:
    """A box for each step, if there is room for that many."""
    if room is None or len(body) <= room:
        return [[node] for node in body.nodes]
    parts, apart = chunks(len(body), min(room, MOST_BODY_BOXES)), _holders(body, room // 4)
    return [box for c in parts for box in _joined([body.nodes[c.start : c.stop]], apart)]


def _holders(schedule: Schedule, most: int) -> set[Tensor]:
    """The steps that hold a body, unless they are too many."""
    holders = {node for node in schedule.nodes if isinstance(node.op, BlockOp)}
    return holders if len(holders) <= most else set()


def _bands(schedule: Schedule) -> list[Band]:
    graph = schedule.graph
    paths = ModulePaths(() if graph else schedule.nodes)
    bands: dict[Hashable, Band] = {}
    steps, tensors = zip(schedule.block.steps, schedule.nodes), schedule.tensors
    first_outputs: dict[Tensor | None, Tensor] = {
        tensors[x]: node for step, node in steps for x in step.outputs
    }
    band = None
    for node in schedule.nodes:
        site = node.site
        if site.phase == "update":
            continue
        is_forward = site.phase == "forward"
        origin = node if is_forward else schedule.origin_of(node)
        key = site.node if graph else first_outputs.get(origin)
        if key in bands:
            band = bands[key]
        elif is_forward or band is None:  # otherwise it stays with the step before it
            record = graph.nodes.get(site.node) if graph and site.node is not None else None
            module = record.module if record else paths.module(node)
            op, name = (
                (_titled(record.op, kernel_choice(record)), record.name) if record else ("", "")
            )
            band = bands[key] = Band(module, _titled(module_title(module), op, name), op)
        (band.forward if is_forward else band.backward).append([node])
    return list(bands.values())


def _merged(module: str, bands: Sequence[Band], apart: Set[Tensor]) -> Band:
    forward = _joined([box for band in bands for box in band.forward], apart)
    backward = _joined([box for band in reversed(bands) for box in band.backward], apart)
    title = _titled(module_title(module), summary(band.op for band in bands if band.op))
    return Band(module, bands[0].title if len(bands) == 1 else title, "", forward, backward)


def _titled(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def _joined(boxes: Sequence[Box], apart: Set[Tensor] = frozenset()) -> list[Box]:
    """One box for them all, which is split only around the nodes that stay apart."""
    nodes = (node for box in boxes for node in box)
    runs = itertools.groupby(nodes, lambda node: id(node) if node in apart else None)
    return [list(run) for _, run in runs]


def _by_weight(schedule: Schedule, boxes: Sequence[Box], most: int) -> list[Box]:
    """A box for each weight's update, or for several if there are more than `most`."""
    updates = schedule.block.updates
    last_steps = {schedule.tensors[new] for old, new in updates.items() if old.role == "parameter"}
    runs: list[Box] = [[]]
    for (node,) in boxes:
        runs[-1].append(node)
        if node in last_steps:
            runs.append([])
    runs = [run for run in runs if run]
    return [box for c in chunks(len(runs), most) for box in _joined(runs[c.start : c.stop])]
