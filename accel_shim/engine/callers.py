"""Who is calling? "Is this CUDA?" has a different answer for the framework, its libraries and the application."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from enum import IntEnum
from types import CodeType, FrameType, FunctionType
from typing import Any

_PACKAGE = __file__.rsplit(os.sep, 2)[0] + os.sep
OWN_FOLDERS = tuple(_PACKAGE + part + os.sep for part in ("engine", "targets", "patches"))


class Role(IntEnum):
    FRAMEWORK = 0  # the patched framework and its vendor plugins
    LIBRARY = 1  # knows the real device, and must hear the truth about it
    APPLICATION = 2  # believes that it runs on CUDA


_named: dict[str, Role] = {}
_roles: dict[str, Role] = {}  # by module, as they are met
_everyone_else = Role.APPLICATION


def configure(framework: Iterable[str], libraries: Iterable[str]) -> None:
    """Give packages, and all below them, their roles. The library "*" is everyone."""
    global _named, _roles, _everyone_else
    _named = dict.fromkeys(libraries, Role.LIBRARY) | dict.fromkeys(framework, Role.FRAMEWORK)
    _everyone_else = _named.pop("*", Role.APPLICATION)
    _roles = {}


def role() -> Role:
    """The role of the code that called into the shim."""
    return role_of(caller().f_globals)


def role_of(namespace: dict[str, object]) -> Role:
    module = namespace.get("__name__")
    if module == "__main__":  # `python -m torch.distributed.run` is torch all the same
        module = namespace.get("__package__") or module
    if not isinstance(module, str):
        return _everyone_else
    if module not in _roles:
        package = module
        while package and package not in _named:
            package = package.rpartition(".")[0]
        _roles[module] = _named.get(package, _everyone_else)
    return _roles[module]


def caller() -> FrameType:
    """The nearest frame that is not the shim's."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(OWN_FOLDERS):
        frame = frame.f_back
    return frame


def is_own(code: CodeType) -> bool:
    return code.co_filename.startswith(OWN_FOLDERS)


def speaking_for(namespace: dict[str, Any], file: str, line: int) -> Callable[..., Any]:
    """A `call(function, *args, **kwargs)` whose frame passes for that line of a module, which is not running."""
    template = lambda function, /, *args, **kwargs: function(*args, **kwargs)  # noqa: E731 (all on one line)
    return FunctionType(template.__code__.replace(co_filename=file, co_firstlineno=line), namespace)


def call_site() -> FrameType:
    """The frame to show the user: the nearest of the application's, else of a library's. Never Python's own."""
    nearest = caller()
    library = None
    frame: FrameType | None = nearest
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_ours = is_own(frame.f_code) or frame.f_globals.get("__package__") in _ENTRIES
        if not (is_ours or package in _PYTHONS_OWN):
            found = role_of(frame.f_globals)
            if found is Role.APPLICATION:
                return frame
            library = library or (frame if found is Role.LIBRARY else None)
        frame = frame.f_back
    return library or nearest


_PYTHONS_OWN = sys.stdlib_module_names | {"typing_extensions"}  # whose @deprecated wraps many of torch's names
_ENTRIES = ("accel_shim", "accel_shim.startup")
