"""Environment variables that the shim sets, remembered so that revert() can put them back."""

from __future__ import annotations

import os

from ..state import state


class _Exported(dict[str, tuple[str | None, str | None]]):
    """By name: the value before, and the value that we gave it."""

    def close(self) -> None:
        while self:
            name, (before, ours) = self.popitem()
            if os.environ.get(name) == ours:  # a value that the program has set since is its own
                _put(name, before)


def export(name: str, value: str | None) -> None:
    """Set a variable, or unset it with None."""
    exported = state[_Exported]
    before = exported[name][0] if name in exported else os.environ.get(name)
    exported[name] = before, value
    _put(name, value)


def _put(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
