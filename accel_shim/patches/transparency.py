"""Warnings point at the user's line, although the shim's frames now lie between that line and torch."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from ..engine import callers, notices, report
from ..engine.changes import WrapHot
from ..engine.patch import Patch
from .declare import EMULATED, Function


def _showing(original: Function) -> Function:
    def show(shown: Any) -> None:
        frames = _frames() if str(shown.filename).startswith(callers.OWN_FOLDERS) else []
        lines = [(frame.f_code.co_filename, frame.f_lineno) for frame in frames]
        others = [frame for frame in frames if not callers.is_own(frame.f_code)]
        if (shown.filename, shown.lineno) not in lines or not others:
            return original(shown)
        level = lines.index((shown.filename, shown.lineno))
        _forget(frames[level], shown)
        # The same number of frames up, as if the shim's were not there. That line's own filters and memory apply.
        return notices.warn_at(others[min(level, len(others) - 1)], shown.message)

    return show


def _frames() -> list[FrameType]:
    """From the frame that warned outwards."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        is_showing = frame.f_code.co_name == "_showwarnmsg" or frame.f_globals is vars(report)
        if frames or not is_showing:
            frames.append(frame)
        frame = frame.f_back
    return frames


def _forget(frame: FrameType, shown: Any) -> None:
    """Every caller passes through the shim's line, so that must not remember having warned."""
    registry = frame.f_globals.get("__warningregistry__", {})
    for line in ((shown.lineno,), (0,), ()):  # the keys of the actions "default", "module" and "once"
        registry.pop((str(shown.message), shown.category, *line), None)


PATCHES = [Patch("warnings:_showwarnmsg", WrapHot(_showing), EMULATED, "a warning names the user's line, as before")]
