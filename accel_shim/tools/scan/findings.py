"""What a scan finds."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

ROUTED, DIFFERS, BLOCKED = "routed", "differs", "blocked"


@dataclass(frozen=True)
class Advice:
    """What there is to say about one idiom, wherever it stands."""

    level: str
    subject: str
    reason: str
    instead: str = ""
    fidelity: str | None = None  # where a patch's record gives one

    def guarded(self) -> Advice:
        """For code that tests for the thing first, or catches its failure."""
        if self.level != BLOCKED:
            return self
        return replace(self, level=DIFFERS, reason=f"{self.reason}, but the code allows for its absence", instead="")


@dataclass(frozen=True)
class Finding:
    file: str
    cell: int | None  # of a notebook, from 1
    line: int
    code: str
    advice: Advice


@dataclass(frozen=True)
class Unread:
    file: str
    cell: int | None
    reason: str


@dataclass
class Result:
    target: str
    files: int = 0  # that were read
    findings: list[Finding] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)

    def at(self, level: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.advice.level == level]

    @property
    def verdict(self) -> str:
        return next((level for level in (BLOCKED, DIFFERS) if self.at(level)), "incomplete" if self.unread else "runs")
