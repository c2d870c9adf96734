"""Environment variables that the shim sets, remembered so that revert() can put them back."""

from __future__ import annotations

import os

_written: dict[str, tuple[str | None, str | None]] = {}  # name -> (value before, value that we gave it)


def export(name: str, value: str | None) -> None:
    """Set a variable, or unset it with None."""
    before = _written[name][0] if name in _written else os.environ.get(name)
    _written[name] = before, value
    _put(name, value)


def restore() -> None:
    while _written:
        name, (before, ours) = _written.popitem()
        if os.environ.get(name) == ours:  # a value that the program has set since is its own
            _put(name, before)


def _put(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
