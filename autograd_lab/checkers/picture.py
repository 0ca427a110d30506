"""A report in a notebook: the verdict, and both gradients with their differences marked."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from autograd_lab.checkers.patterns import Evidence
from autograd_lab.checkers.report import Report
from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag

ROWS, COLUMNS = 6, 6  # the most that is shown, around the counterexample
UNSTRIPED = "background-color:transparent"  # JupyterLab stripes a table, which would hide the tints


def bundle(report: Report) -> dict[str, str]:
    mark, colour = ("✓", markup.GREEN) if report else ("✗", markup.VERMILION)
    verdict = markup.stack(tag("b", f"{mark} {report.headline}"), *map(_with_code, report.advice))
    page = markup.stack(
        markup.note(verdict, colour=colour),
        report.line and markup.join(["Applied in ", markup.code(report.line.text)]),
        report.counterexample,
        _grids(report, report.evidence) if report.evidence else "",
        *map(markup.muted, report.notes),
    )
    return markup.mime(repr(report), page)


def _with_code(text: str) -> Html:
    parts = text.split("`")
    return markup.join(markup.code(part) if i % 2 else part for i, part in enumerate(parts))


def _grids(report: Report, evidence: Evidence) -> Html:
    if not evidence.places.size:
        return Html()
    width = evidence.x.shape[-1] if evidence.x.ndim else 1
    rows = _around(evidence.places // width, report.place // width, ROWS)
    columns = _around(evidence.places % width, report.place % width, COLUMNS)
    shown = np.add.outer(rows * width, columns)

    def table(values: Array) -> Array:
        known = dict(zip(evidence.places.tolist(), values))
        return np.array([[known.get(place, np.nan) for place in row] for row in shown.tolist()])

    yours, true = table(evidence.yours), table(evidence.true)
    both = np.abs([yours, true])
    scale = both[np.isfinite(both)].max(initial=0) or 1.0
    agree = np.isclose(yours, true, rtol=1e-4, atol=1e-7 * np.nanmax(np.abs(evidence.true)))
    wrong = (~agree | (shown == report.place)) & ~np.isnan(true)
    labels = [
        ", ".join(map(str, np.unravel_index(row, evidence.x.shape[:-1]))) for row in rows.tolist()
    ]

    def drawn(title: str, values: Array, marked: Array) -> Html:
        cells = [[cell(v, scale, mark) for v, mark in zip(*row)] for row in zip(values, marked)]
        return grid(title, labels, columns.tolist() if evidence.x.ndim else (), cells)

    plain = np.zeros(shown.shape, bool)
    if evidence.claimed.shape != evidence.x.shape:
        return drawn(report.titles[1], true, plain)
    part = f" Shown: {shown.size} of {evidence.x.size:,}." * (shown.size < evidence.x.size)
    return markup.stack(
        markup.beside(drawn(report.titles[0], yours, wrong), drawn(report.titles[1], true, plain)),
        markup.muted(f"Framed elements differ. Blue is negative and red positive.{part}"),
    )


def _around(indices: Array, centre: int, count: int) -> Array:
    choices = np.unique(indices)
    return np.sort(choices[np.argsort(np.abs(choices - centre), kind="stable")[:count]])


def grid(
    title: str, rows: Iterable[object], columns: Iterable[object], cells: list[list[Html]]
) -> Html:
    """A titled table of cells, with its rows and columns labelled."""
    head = tag("tr", _label(""), *map(_label, columns), style=UNSTRIPED)
    body = [tag("tr", _label(label), *row, style=UNSTRIPED) for label, row in zip(rows, cells)]
    style = "margin:0;border-collapse:separate;border-spacing:2px;table-layout:auto;line-height:1.3"
    return markup.stack(markup.heading(title), tag("table", head, *body, style=style))


def _label(text: object) -> Html:
    return tag("td", markup.muted(text), style="padding:0 4px;text-align:center")


def cell(value: float, scale: float, marked: bool, digits: int = 4) -> Html:
    """A number, tinted by its sign and its share of `scale`, and framed if it is marked."""
    strength = 0.55 * abs(value) / scale if np.isfinite(value) else 0
    fill = markup.tint(markup.BLUE if value < 0 else markup.VERMILION, round(strength, 2))
    frame = markup.VERMILION if marked else "transparent"
    style = f"padding:2px 6px;text-align:right;background-color:{fill};border:2px solid {frame}"
    return tag(
        "td",
        markup.number(float(value), digits),
        style=f"{style};min-width:{digits + 3}ch;{markup.MONOSPACE}",
    )
