"""The target: the device that stands in for CUDA.

It is chosen twice. `presumed()` is chosen at activation, without starting any device runtime, so that forking stays
safe. `current()` settles the choice at the first use of a device, when probes are allowed and late plugins have loaded.
"""

from __future__ import annotations

from collections.abc import Callable

from ..engine import switch
from ..settings import Settings, forced_device
from . import detection, visibility
from .target import Target

settings = Settings()
# Each device that has been seen, and what it becomes: None if it stays. The hot paths hold this very dict.
placements: dict[object, object] = {}
on_first_use: list[Callable[[], None]] = []  # called when something is first placed on a card

_presumed: Target | None = None
_settled: Target | None = None
_on_change: Callable[[], None] | None = None


def begin(chosen_with: Settings, on_change: Callable[[], None]) -> None:
    global settings, _presumed, _on_change
    settings = chosen_with
    _presumed = detection.detect(settings.device, may_start_runtime=False, before_probing=visibility.steer)
    _on_change = on_change


def end() -> None:
    global settings, _presumed, _settled, _on_change
    settings, _presumed, _settled, _on_change = Settings(), None, None, None
    placements.clear()
    on_first_use.clear()


def presumed() -> Target:
    return _presumed or detection.detect(forced_device(), may_start_runtime=False)


def current() -> Target:
    return _settled or _settle()


def is_settled() -> bool:
    return _settled is not None


def follow_environment() -> None:
    """The program has changed one of CUDA's variables. That counts until the first use of a card, and for children."""
    target = presumed()
    visibility.steer(target.vendor)
    if not target.in_use:
        visibility.check_order(target.vendor)


def refresh_patches() -> None:
    """For a patch that has changed what another patch's condition reads."""
    if _on_change:
        _on_change()


def _settle() -> Target:
    global _presumed, _settled
    with switch.lock:
        if _presumed is None:  # not applied, so nothing is remembered
            return detection.detect(forced_device(), may_start_runtime=True)
        if _settled is None:
            found = detection.detect(settings.device, may_start_runtime=True, before_probing=visibility.steer)
            visibility.warn_if_not_steered(found.vendor)
            _presumed = _settled = found
            refresh_patches()
        return _settled
