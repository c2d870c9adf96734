"""The patch record. Applying, undoing, status(), `scan`, the report and the coverage page all read it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol


class Fidelity(str, Enum):
    ROUTED = "routed"  # the target's own counterpart does the work
    EMULATED = "emulated"  # the shim does the work
    IGNORED = "ignored"  # doing nothing is correct
    UNSUPPORTED = "unsupported"  # an error that names the way out

    def __str__(self) -> str:
        return self.value


class Absent(Exception):
    """This version of the library lacks what a patch needs. The patch is skipped, with this as the reason."""


class Installed(Protocol):
    def in_place(self) -> bool:
        """Read the live attribute: is the change still there?"""

    def undo(self) -> None: ...


class Change(Protocol):
    def install(self, patch: Patch) -> Installed: ...


@dataclass(frozen=True, eq=False)
class Patch:
    """One change to one attribute. Conditions are functions of the vendor, so that tools can ask about any."""

    target: str  # "module:attribute.path"; the patch is applied when that module is imported
    change: Change | None  # None for a name that is right as it stands, and is only listed
    fidelity: Fidelity | Callable[[Any], Fidelity]
    reason: str  # what is done, in a few words
    instead: str = ""  # the device-neutral code to write
    only_on: Callable[[Any], bool] | None = None
    variant: str = ""  # tells apart two patches of one attribute
    even_on_cuda: bool = False

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def path(self) -> str:
        return self.target.partition(":")[2]

    @property
    def name(self) -> str:
        dotted = self.target.replace(":", ".")
        return f"{dotted}[{self.variant}]" if self.variant else dotted

    def fidelity_on(self, vendor: object) -> Fidelity:
        return self.fidelity if isinstance(self.fidelity, Fidelity) else self.fidelity(vendor)

    def needed_on(self, vendor: object) -> bool:
        return self.only_on is None or self.only_on(vendor)
