"""Keeps a set of patches applied: now for modules that are imported, and for the rest when they are."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..errors import SettingError, ShimError
from . import imports, notices, writer
from .patch import Absent, Installed, Patch
from .switch import lock


@dataclass(frozen=True)
class PatchStatus:
    name: str
    group: str
    state: str  # pending, applied, skipped, failed or displaced
    reason: str


class Registry:
    def __init__(self, groups: Mapping[str, Sequence[Patch]], excuse: Callable[[str, Patch], str | None]) -> None:
        """`excuse(group, patch)` gives the reason to leave a patch out at present, or None."""
        self._groups = {patch: group for group, patches in groups.items() for patch in patches}
        self._excuse = excuse
        self._installed: dict[Patch, Installed] = {}
        self._given_up: dict[Patch, tuple[str, str]] = {}  # state and reason
        self._open = False

    def open(self, all_or_nothing: bool) -> None:
        self._open = True
        self.refresh(all_or_nothing)

    def add(self, group: str, patch: Patch) -> None:
        """Take in a patch that was made after opening."""
        with lock:
            self._groups[patch] = group
            self.refresh()

    def refresh(self, all_or_nothing: bool = False) -> None:
        """Bring every patch into line with its excuse, which may have changed, and with what is imported."""
        with lock, writer.batch():
            if not self._open:
                return
            wanted = {p: None for p, group in self._groups.items() if p.change and not self._excuse(group, p)}
            for patch in reversed([patch for patch in self._installed if patch not in wanted]):
                self._installed.pop(patch).undo()
            for patch in wanted:
                if patch in self._installed or patch in self._given_up:
                    continue
                if imports.is_ready(patch.module):
                    self._install(patch, all_or_nothing)
                else:
                    imports.when_imported(patch.module, self.refresh)

    def close(self) -> None:
        with lock, writer.batch():
            self._open = False
            while self._installed:
                self._installed.popitem()[1].undo()

    def statuses(self) -> list[PatchStatus]:
        with lock:
            return [PatchStatus(patch.name, group, *self._state(patch)) for patch, group in self._groups.items()]

    def _install(self, patch: Patch, all_or_nothing: bool) -> None:
        assert patch.change is not None
        self._given_up[patch] = ("pending", "being applied")  # installing may import, and so refresh again
        try:
            self._installed[patch] = patch.change.install(patch)
            del self._given_up[patch]
        except Absent as absent:
            self._given_up[patch] = ("skipped", str(absent))
        except SettingError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            self._given_up[patch] = ("failed", cause)
            message = f"The patch {patch.name} failed ({cause}). ACCEL_SHIM_SKIP={patch.name} leaves it out."
            if all_or_nothing or notices.strict:
                raise ShimError(message) from error
            print(f"accel_shim: {message}", file=sys.stderr)

    def _state(self, patch: Patch) -> tuple[str, str]:
        if patch in self._installed:
            if self._installed[patch].in_place():
                return "applied", patch.reason
            return "displaced", "something else has replaced the attribute since"
        if patch in self._given_up:
            return self._given_up[patch]
        if excuse := self._excuse(self._groups[patch], patch):
            return "skipped", excuse
        if patch.change is None:
            return "skipped", f"needs no change: {patch.reason}"
        return "pending", f"{patch.module} has not been imported"
