"""One line of the doctor's findings."""

from dataclasses import dataclass

OK, NOTE, PROBLEM, SKIPPED = "ok", "note", "problem", "skipped"
SETUP, SMOKE, CONFORMANCE = "setup", "smoke", "conformance"


@dataclass(frozen=True)
class Check:
    name: str
    status: str
    detail: str = ""
    remedy: str = ""  # every problem has one
    section: str = SETUP
