"""Call back when the process ends: at exit, at the end of a forked worker, and on request at SIGTERM too."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import time
from _thread import RLock, start_new_thread
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..state import Lasting, state
from .changes import Wrap
from .patch import IGNORED, Function, Installed, Patch

_PATIENCE = 10  # seconds that a terminated process waits for callbacks that are running in another thread


def register(callback: Callable[[], None]) -> None:
    """Call it when this process ends, and when each that is forked from it does. revert() does not cancel that.

    Registering twice counts once. At SIGTERM the call may come from any thread.
    """
    state[_Callbacks].registered[callback] = None


def include_sigterm() -> None:
    """Also call back before SIGTERM kills the process, which it still does. This costs one idle thread.

    A handler of the program's own replaces ours, and the program never sees ours: it sees SIG_DFL.
    """
    if os.name == "posix":
        state[_Sigterm].take_if_default()
        state[_HiddenHandler].install()


class _Callbacks(Lasting):
    def __init__(self) -> None:
        from multiprocessing import util

        self.registered: dict[Callable[[], None], None] = {}
        self._start_afresh()
        atexit.register(self.run)
        # multiprocessing's forked workers skip atexit, and run only the finalizers made since they were forked.
        util.Finalize(None, self.run, exitpriority=-100)
        util.register_after_fork(self, lambda _: util.Finalize(None, self.run, exitpriority=-100))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = RLock()
        self._has_run = self._is_running = self._is_terminated = False

    def run(self) -> None:
        with self._lock:
            if self._has_run:
                return
            self._has_run = self._is_running = True
            for callback in list(self.registered):
                try:
                    callback()
                except Exception:
                    sys.excepthook(*sys.exc_info())
            self._is_running = False
            if self._is_terminated:
                self._die()

    def terminate(self) -> None:
        self._is_terminated = True
        if not self._lock.acquire(timeout=_PATIENCE):
            self._die()
            return
        try:
            self.run()
        finally:
            if not self._is_running:  # else the signal has interrupted run(), which dies when it is done
                self._die()
            self._lock.release()

    def _die(self) -> None:
        if self._is_terminated:
            _c_function("PyOS_setsig")(signal.SIGTERM, None)  # SIG_DFL; signal.signal serves the main thread alone
            os.kill(os.getpid(), signal.SIGTERM)
            self._has_run = self._is_terminated = False  # a container's first process lives on


class _Sigterm(Lasting):
    """Python runs a handler only between the main thread's instructions, and a hung collective never gets there.

    So faulthandler, whose handler is written in C, also wakes a thread through a pipe.
    """

    def __init__(self) -> None:
        self._reading, self._writing = os.pipe()
        self._blocked_before_fork: set[Any] = set()
        self._is_ours = False
        start_new_thread(self._watch, ())
        os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._use_own_pipe)

    def __call__(self, *signal_and_frame: object) -> None:
        state[_Callbacks].terminate()

    def take_if_default(self, set_handler: Function = signal.signal) -> None:
        import faulthandler

        if not _c_function("PyOS_getsig")(signal.SIGTERM):  # Python does not know of a handler that C code has set
            with suppress(ValueError):  # not the main thread
                if self._is_ours:
                    faulthandler.unregister(signal.SIGTERM)
                set_handler(signal.SIGTERM, self)
                faulthandler.register(signal.SIGTERM, self._writing, all_threads=False, chain=True)
                signal.siginterrupt(signal.SIGTERM, True)  # as with any handler of Python's
                self._is_ours = True

    def _watch(self) -> None:
        with suppress(OSError):  # a daemon closes every descriptor
            while os.read(self._reading, 1 << 16):
                time.sleep(1)  # the main thread's turn, since the program stands still while that one writes
                self()

    def _block(self) -> None:
        """Until a child has its own pipe, a signal to it would end the parent."""
        self._blocked_before_fork = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock(self) -> None:
        if signal.SIGTERM not in self._blocked_before_fork:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _use_own_pipe(self) -> None:
        for new, inherited in zip(os.pipe(), (self._reading, self._writing), strict=True):
            os.dup2(new, inherited, inheritable=False)
            os.close(new)
        start_new_thread(self._watch, ())
        self._unblock()


class _HiddenHandler(list[Installed]):
    """Libraries such as Lightning call the handler that they find, and ours would kill a job that means to go on."""

    def install(self) -> None:
        for name, change in () if self else (("signal", Wrap(self._set)), ("getsignal", Wrap(self._get))):
            self.append(change.install(Patch(f"signal:{name}", change, IGNORED, "shows SIG_DFL for our handler")))

    def _get(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        handler = original(*args, **kwargs)
        return signal.SIG_DFL if handler is state[_Sigterm] else handler

    def _set(self, original: Function, /, signalnum: int, handler: Any) -> Any:
        previous = self._get(original, signalnum, handler)
        if signalnum == signal.SIGTERM:
            state[_Sigterm].take_if_default(original)
        return previous

    def close(self) -> None:
        for installed in self:
            installed.undo()


def _c_function(name: str) -> Any:
    from ctypes import pythonapi

    return getattr(pythonapi, name)
