"""What differed from CUDA, in a few lines on stderr at exit. Many scripts turn every warning off."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..settings import rank
from ..state import Lasting, state
from . import at_exit

_MOST_LINES = 10
_DAY = 24 * 3600


class _Differences(Lasting):
    def __init__(self) -> None:
        self.process = 0
        self.job = 0, 0.0
        self.places: dict[str, list[str]] = {}  # by message


def add(place: str, message: str) -> None:
    differences = state[_Differences]
    if differences.process != os.getpid():  # what a forked child has inherited is its parent's to say
        differences.process, differences.places = os.getpid(), {}
        differences.job = _job()
        at_exit.register(_say)
    places = differences.places.setdefault(message, [])
    if place not in places:
        places.append(place)


def _say() -> None:
    differences = state[_Differences]
    if differences.process != os.getpid():
        return
    lines = [
        f"  {first}{f' and {len(others)} more' if others else ''}: {message}"
        for message, (first, *others) in differences.places.items()
        if _is_first_to_say(f"{first} {message}", *differences.job)
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"  and {len(lines) - _MOST_LINES} more, which ACCEL_SHIM_REPORT=- lists."]
    if lines:
        heading = "accel_shim: This run differed from CUDA (ACCEL_SHIM_SUMMARY=0 turns this off):"
        with suppress(OSError, ValueError):  # stderr has been closed
            print("\n".join([heading, *lines]) + "\n", end="", file=sys.stderr, flush=True)


def _job() -> tuple[int, float]:
    """The process that started this one's ranks or workers, and when this one began. 0 for a job of one process."""
    import multiprocessing

    import psutil

    parent = multiprocessing.parent_process()
    launcher = parent.pid if parent else os.getppid() if rank() is not None else 0
    return launcher or 0, psutil.Process().create_time()


def _is_first_to_say(line: str, launcher: int, began: float) -> bool:
    """Ranks and workers say the same, so each leaves an empty file. One that is older than this process is stale."""
    if not launcher:
        return True
    import hashlib
    import tempfile

    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"accel_shim-said-{getattr(os, 'getuid', int)()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        claim = folder / hashlib.sha256(f"{launcher} {line}".encode(errors="replace")).hexdigest()
        for file in folder.iterdir():
            if file.stat().st_mtime < (began if file == claim else time.time() - _DAY):
                file.unlink()
        try:
            claim.touch(exist_ok=False)
        except FileExistsError:
            return False
    return True
