"""apply() and revert(): the one path by which every way in switches the shim on and off."""

from __future__ import annotations

import gc
import os
import site
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from . import patches, settings, startup
from .engine import environ, imports, switch
from .engine.switch import suspended
from .settings import Settings

if TYPE_CHECKING:
    from .session import Session

__all__ = ["apply", "revert", "suspended"]

applied: Settings | None = None
session: Session | None = None  # once torch is imported


class Activation:
    """What apply() returns. As a context manager, it puts back what was in force before that call."""

    def __init__(self) -> None:
        self._previous, self._was_armed = applied, startup.is_armed()

    def __enter__(self) -> Activation:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._previous is not None:
            _switch_to(self._previous)
            return
        revert()
        if self._was_armed:
            startup.arm()


def apply(
    device: object = None, *, skip: Iterable[str] = (), strict: bool | None = None, truthful: Iterable[str] = ()
) -> Activation:
    """Patch what is imported now, and the rest when it is imported. Child processes are patched too.

    device: force the target, such as "npu" or "cpu".
    skip: names of patches, or of groups, to leave out.
    strict: raise where the shim would warn.
    truthful: more packages that are told the truth about CUDA; "*" for all code.

    Each argument beats its ACCEL_SHIM_* variable, but ACCEL_SHIM=0 turns this call into nothing. Calling again is
    harmless, from any thread. On failure nothing has changed, and the error is a ShimError. What only torch can
    tell, such as whether a forced device is there, is checked when torch is imported or the device is first used.
    """
    with switch.lock:
        activation = Activation()
        if not settings.killed():
            _switch_to(settings.read(device, skip, strict, truthful))
        return activation


def revert() -> None:
    """Put every attribute, import hook and environment variable back as it was."""
    global applied, session
    with switch.lock:
        imports.forget_all()
        if session is not None:
            session.close()
        applied = session = None
        environ.restore()


def apply_automatically() -> None:
    """Called once torch is imported. A patch that fails is reported, and the others stay."""
    with switch.lock:
        if applied is None and not settings.killed():
            _switch_to(settings.read(), all_or_nothing=False)


def _switch_to(wanted: Settings, all_or_nothing: bool = True) -> None:
    with switch.lock:
        previous = applied
        if wanted == previous and (session is not None or not imports.is_ready("torch")):
            return
        if not imports.is_ready("torch"):
            patches.refuse_unknown_groups(wanted.skip)
        revert()
        try:
            _start(wanted, all_or_nothing)
        except BaseException:
            revert()
            if previous is not None:
                _start(previous, all_or_nothing=False)
            raise


def _start(wanted: Settings, all_or_nothing: bool) -> None:
    global applied
    applied = wanted
    _export(wanted)
    if imports.is_ready("torch"):
        _open_session(all_or_nothing)
    else:
        imports.when_imported("torch", _open_session)


def _open_session(all_or_nothing: bool = False) -> None:
    global session
    with _collector_paused():
        from .session import Session

        with switch.lock:
            if applied is not None and session is None:
                session = Session(applied, all_or_nothing)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Our allocations would set off a full collection of all that torch has just made, which doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _export(wanted: Settings) -> None:
    for name, value in wanted.as_variables().items():
        if value != os.environ.get(name, ""):
            environ.export(name, value or None)
    site_folders = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    if not any(Path(folder, "accel_shim.pth").exists() for folder in site_folders):
        environ.export("PYTHONPATH", startup.python_path(os.environ.get("PYTHONPATH", "")))
