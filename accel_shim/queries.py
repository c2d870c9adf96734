"""status(), device() and collective_backend(): questions that change nothing."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import activation, patches, startup
from .engine import switch
from .engine.registry import PatchStatus

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Status:
    active: bool
    target: str | None  # a device type; None while the shim is off or torch is not imported
    reason: str
    patches: tuple[PatchStatus, ...]

    def __str__(self) -> str:
        from collections import Counter

        states = Counter(patch.state for patch in self.patches)
        lines = [f"target: {self.target} ({self.reason})"]
        lines += [", ".join(f"{count} {state}" for state, count in states.most_common())] if states else []
        lines += [f"{p.state}: {p.name} ({p.reason})" for p in self.patches if p.state in ("failed", "displaced")]
        return "\n".join(lines)


def status() -> Status:
    """The target, why it was chosen, and the live state of each patch. Starts no device, and does not import torch."""
    with switch.lock:
        if activation.session is not None:
            from . import targets

            target = targets.presumed()
            return Status(True, target.type, target.reason, tuple(activation.session.registry.statuses()))
        if activation.applied is not None or startup.is_armed():
            reason = "torch has not been imported"
            return Status(True, None, reason, tuple(PatchStatus(g, g, "pending", reason) for g in patches.GROUPS))
    killed = os.environ.get(startup.TOGGLE, "").strip().lower() in startup.OFF
    return Status(False, None, "ACCEL_SHIM turns the shim off" if killed else "not applied", ())


def device() -> torch.device:
    """The device that is really there, or the CPU if no card is visible. Works without apply()."""
    import torch

    from . import targets

    target = targets.current()
    return torch.device(target.type if target.count() else "cpu")


def collective_backend() -> str:
    """The torch.distributed backend for `device()`: "nccl", "hccl", "gloo" and so on. Works without apply()."""
    import torch  # noqa: F401 (first, so that automatic activation has finished)

    from . import targets

    target = targets.current()
    return target.collective_backend if target.count() else "gloo"
