"""A scan's result, laid out for reading: what matters most comes last, beside the verdict."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from ..terminal import counted, graded, labelled, lines, table, text
from .findings import BLOCKED, DIFFERS, ROUTED, Advice, Finding, Result, Unread

_TALLIED = {ROUTED: "routed", DIFFERS: "different", BLOCKED: "cannot work"}


def as_data(result: Result) -> dict[str, Any]:
    findings = [
        {"file": found.file, "cell": found.cell, "line": found.line, "code": found.code, **vars(found.advice)}
        for found in result.findings
    ]
    unread = list(map(asdict, result.unread))
    return {
        "target": result.target,
        "verdict": result.verdict,
        "files": result.files,
        "findings": findings,
        "unread": unread,
    }


def render(result: Result) -> Iterator[RenderableType]:
    if routed := _by_advice(result.at(ROUTED)):
        yield graded(ROUTED, f"Routed to {result.target}, with no edit")
        rows = sorted(routed.items(), key=lambda item: (item[0].subject.lower(), item[0].reason))
        yield _indented(table([text(a.subject), graded(str(a.fidelity)), _places(found)] for a, found in rows), 2)
        yield ""
    for level, heading in ((DIFFERS, "Will behave differently"), (BLOCKED, "Cannot work")):
        if groups := _by_advice(result.at(level)):
            yield graded(level, f"{heading} on {result.target}")
        for advice, found in groups.items():
            what = Text.assemble(text(advice.subject, "bold"), text(f": {advice.reason}"))
            yield _indented(lines(what, labelled("instead", advice.instead)), 2)
            yield lines(*(Text.assemble("    ", text(_place(f)), "  ", text(f.code, "dim")) for f in found))
            yield ""
    if result.unread:
        yield graded("unread", "Not scanned")
        yield lines(*(text(f"  {_file(unread)}: {unread.reason}") for unread in result.unread))
        yield ""
    yield _verdict(result)


def _by_advice(findings: list[Finding]) -> dict[Advice, list[Finding]]:
    groups: dict[Advice, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.advice, []).append(finding)
    return groups


def _indented(part: RenderableType, columns: int) -> Padding:
    return Padding(part, (0, 0, 0, columns), expand=False)


def _file(item: Finding | Unread) -> str:
    return item.file if item.cell is None else f"{item.file}:cell_{item.cell}"


def _place(finding: Finding) -> str:
    return f"{_file(finding)}:{finding.line}"


def _places(findings: list[Finding]) -> Text:
    return text(" ".join(map(_place, findings)))


def _verdict(result: Result) -> Text:
    sentence = {
        BLOCKED: "Parts of this cannot run on {}. The rest can, if it does not reach them.",
        DIFFERS: "This should run on {}, with the differences above.",
        "incomplete": "What could be read should run on {}." if result.files else "Nothing could be read.",
        "runs": "This should run on {} as it is.",
    }[result.verdict].format(result.target)
    tally = [f"{len(result.at(level)):,} {word}" for level, word in _TALLIED.items()]
    tally += [f"{len(result.unread):,} not scanned"] if result.unread else []
    summary = f"{counted(result.files, 'file')} read: {', '.join(tally)}."
    return lines(text(summary), graded(result.verdict, f"Verdict: {sentence}"))
