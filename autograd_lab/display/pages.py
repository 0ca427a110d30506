"""Finds the plain and the rich form for each kind of thing."""

from __future__ import annotations

from typing import Any

from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.datasets.dataset import Dataset
from autograd_lab.debug.diagnosis import Finding
from autograd_lab.debug.profile import Profile
from autograd_lab.debug.records import MemoryPlan, Passes, Source
from autograd_lab.debug.schedule import Schedule
from autograd_lab.debug.trace import Trace
from autograd_lab.display import markup, model_pages, schedule_pages, tensor_page, trace_pages
from autograd_lab.display.dataset_page import dataset_html
from autograd_lab.display.memory_chart import memory_html
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.view import View
from autograd_lab.nn import Module
from autograd_lab.optim import Optimizer
from autograd_lab.runtime.program import Program

MOST_LINES = 250  # of plain text
PAGES: dict[type, Any] = {  # for things whose repr is their plain form
    Op: model_pages.op_html,
    Module: model_pages.module_html,
    Optimizer: model_pages.optimizer_html,
    Graph: schedule_pages.graph_html,
    View: schedule_pages.graph_html,
    MemoryPlan: memory_html,
    Passes: schedule_pages.passes_html,
    Profile: schedule_pages.profile_html,
    Trace: trace_pages.trace_html,
    Finding: trace_pages.finding_html,
    Dataset: dataset_html,
}


def forms(thing: Any) -> tuple[str, markup.Html]:
    if isinstance(thing, Tensor):
        return tensor_page.tensor_text(thing), tensor_page.tensor_html(thing)
    if isinstance(thing, Program):
        return schedule_pages.program_forms(thing)
    if isinstance(thing, Schedule):
        return schedule_pages.schedule_forms(thing)
    if isinstance(thing, Source):
        return str(thing), schedule_pages.source_html(thing)
    for kind, page in PAGES.items():
        if isinstance(thing, kind):
            return repr(thing), page(thing)
    if callable(thing) and hasattr(thing, "op"):
        return model_pages.function_text(thing), model_pages.function_html(thing)
    return repr(thing), markup.code(repr(thing))


def bundle(thing: object) -> dict[str, str]:
    text, html = forms(thing)
    lines = text.splitlines()
    if len(lines) > MOST_LINES:
        text = "\n".join([*lines[:MOST_LINES], f"and {len(lines) - MOST_LINES:,} more lines"])
    return markup.mime(text, html)
