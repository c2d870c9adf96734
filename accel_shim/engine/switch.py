"""Whether patches act at this moment. A wrapper that outlives revert() asks here and passes straight through."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

on = False
lock = threading.RLock()  # held while patches are applied or undone
if hasattr(os, "register_at_fork"):  # a child must not inherit a lock that another thread holds
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
_suspended = ContextVar("accel_shim_suspended", default=False)
is_suspended = _suspended.get  # for the hot paths, which cannot afford a Python call


def active() -> bool:
    return on and not _suspended.get()


@contextmanager
def suspended() -> Iterator[None]:
    """In this thread or task, everything behaves as if unpatched."""
    token = _suspended.set(True)
    try:
        yield
    finally:
        _suspended.reset(token)
