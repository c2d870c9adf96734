"""Where the report goes. All the processes of a job share one file, and each adds its section under a lock."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ... import settings
from ...engine import environ
from ...errors import SettingError
from ...variables import JOB_BEGAN

STDERR = "-"


def clear_stale(path: str) -> None:
    """Empty what an earlier job left. What a process of this job has written stays."""
    try:
        began = float(os.environ[JOB_BEGAN])
    except (KeyError, ValueError):
        environ.export(JOB_BEGAN, str(began := time.time()))
    if path == STDERR or _is_stream(path):
        return
    try:
        with _locked(path) as file:
            if not settings.rank() and os.fstat(file.fileno()).st_mtime < began:
                file.truncate(0)
    except OSError as error:
        raise SettingError(f"The report cannot be written to {path!r}: {error.strerror}.") from None


def add(path: str, section: dict[str, Any], folder: str) -> None:
    """`folder` is where the job began: the text form names files from there."""
    from .. import terminal
    from .section import render

    if path == STDERR:
        terminal.show(sys.stderr, *render(section, folder))
        return
    with _locked(path) as file:
        if path.lower().endswith(".json"):
            terminal.show_json(file, {"processes": [*_take_sections(file), section]})
        else:
            terminal.show(file, *render(section, folder), plain=True)


def _take_sections(file: IO[str]) -> list[dict[str, Any]]:
    if not file.readable():  # a stream
        return []
    file.seek(0)
    try:
        return list(json.load(file)["processes"])
    except (ValueError, KeyError, TypeError):  # empty, or not a report
        return []
    finally:
        file.truncate(0)


def _is_stream(path: str) -> bool:
    """Such as a named pipe, or /dev/stdout and /dev/fd/3, which may lead to a log that is not ours to empty."""
    is_special = Path(path).exists() and not Path(path).is_file()
    return is_special or _open_descriptor(path) is not None


def _open_descriptor(path: str) -> int | None:
    """The descriptor through which this process writes to that file already."""
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", path)
    for descriptor in [int(numbered[1])] if numbered else [1, 2]:
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):  # noqa: PTH116
                return descriptor
    return None


def _open(path: str) -> IO[str]:
    if (descriptor := _open_descriptor(path)) is None:
        return Path(path).open("a" if _is_stream(path) else "a+", encoding="utf-8")
    # Opened anew, the file would have a position of its own, and the program's later output would overwrite ours.
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, RuntimeError, ValueError):  # absent, broken, in mid-write or closed
            stream.flush()
    return os.fdopen(os.dup(descriptor), "w", encoding="utf-8")


@contextmanager
def _locked(path: str) -> Iterator[IO[str]]:
    with _open(path) as file:
        with suppress(ImportError, OSError):  # Windows, and file systems without locks
            import fcntl

            fcntl.lockf(file, fcntl.LOCK_EX)
        yield file
