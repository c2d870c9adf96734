"""Tell the user what could not be done faithfully: once for each call site, with file and line."""

from __future__ import annotations

import warnings
from types import FrameType

from ..errors import ShimError, ShimWarning
from . import callers, report

strict = False
_said: set[tuple[str, int, str]] = set()


def configure(raise_instead: bool) -> None:
    global strict
    strict = raise_instead
    _said.clear()


def warn(message: str, *, everywhere_once: bool = False) -> None:
    """Warn at the user's line, or raise in strict mode. Keep run-time values out of `message`: it is remembered."""
    frame = callers.call_site()
    file, line = frame.f_code.co_filename, frame.f_lineno
    report.note_deviation(message)
    if strict:
        raise ShimError(f"{file}:{line}: {message} (This is an error because strict mode is on.)")
    key = ("", 0, message) if everywhere_once else (file, line, message)
    if key not in _said:
        warn_at(frame, ShimWarning(message), remember=False)
        _said.add(key)


def warn_at(frame: FrameType, warning: Warning, *, remember: bool = True) -> None:
    """Issue `warning` as if that frame had."""
    namespace = frame.f_globals
    registry = namespace.setdefault("__warningregistry__", {}) if remember else None
    module = str(namespace.get("__name__", "<string>"))
    warnings.warn_explicit(warning, type(warning), frame.f_code.co_filename, frame.f_lineno, module, registry)
