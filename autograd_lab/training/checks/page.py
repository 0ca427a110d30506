"""A report in a notebook: each cause with its cure, and then the other checks."""

from __future__ import annotations

from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.training.checks.report import Finding, TrainingReport


def bundle(report: TrainingReport) -> dict[str, str]:
    verdict = tag("b", f"{'✓' if report else '✗'} {report.headline}")
    page = markup.stack(
        markup.note(verdict, colour=markup.GREEN) if report else verdict,
        *(_cause(cause, report.symptoms_of(cause)) for cause in report.causes),
        _checks("Passed", report.passed, open=bool(report)),
        _checks("Did not apply", report.skipped, open=bool(report)),
    )
    return markup.mime(repr(report), page)


def _cause(cause: Finding, symptoms: list[Finding]) -> Html:
    body = markup.stack(
        tag("b", cause.title),
        _with_code(cause.evidence),
        markup.join([tag("b", "Cure: "), _with_code(cause.cure)]),
        markup.muted("Cure that first. It may also explain:") if symptoms else "",
        *(markup.fold(each.title, _with_code(f"{each.evidence} {each.cure}")) for each in symptoms),
    )
    return markup.note(body, colour=markup.VERMILION)


def _checks(title: str, checks: dict[str, str], open: bool) -> Html:
    if not checks:
        return Html()
    return markup.fold(f"{title} ({len(checks)})", markup.table((), checks.items()), open=open)


def _with_code(text: str) -> Html:
    parts = text.split("`")
    return markup.join(markup.code(part) if i % 2 else part for i, part in enumerate(parts))
