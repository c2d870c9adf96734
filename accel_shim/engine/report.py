"""The tally behind the call-site report. Its memory grows with call sites, not with calls."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from . import callers

if TYPE_CHECKING:
    from .patch import Patch


@dataclass
class Tally:
    """What one patch did for one line of the user's code."""

    calls: int = 0
    translations: dict[str, str] = field(default_factory=dict)  # what was asked -> what was done
    deviations: set[str] = field(default_factory=set)  # the warnings that it gave


@dataclass
class _Call:
    patch: Patch
    tally: Tally | None = None


sites: dict[tuple[str, int, Patch], Tally] | None = None  # None while the report is off
_call: ContextVar[_Call | None] = ContextVar("accel_shim_call", default=None)


def attributed(patch: Patch, function: Callable[..., Any]) -> Callable[..., Any]:
    """Credit to `patch` whatever is noted while `function` runs. With the report off, `function` itself."""
    if sites is None:
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        outer = _call.get()
        # When one patched call sets off others, such as one for each parameter, the user still made one call.
        if outer is not None and callers.role() is callers.Role.FRAMEWORK:
            return function(*args, **kwargs)
        token = _call.set(_Call(patch))
        try:
            return function(*args, **kwargs)
        finally:
            _call.reset(token)

    return call


def note_call() -> Tally | None:
    """Count the running call, once however often it is noted."""
    call = None if sites is None else _call.get()
    if call is None or sites is None:
        return None
    if call.tally is None:
        frame = callers.call_site()
        call.tally = sites.setdefault((frame.f_code.co_filename, frame.f_lineno, call.patch), Tally())
        call.tally.calls += 1
    return call.tally


def note_translation(asked: object, done: object) -> None:
    if tally := note_call():
        tally.translations[str(asked)] = str(done)


def note_deviation(message: str) -> None:
    if tally := note_call():
        tally.deviations.add(message)
