"""The real package of a stand-in's name, if one is installed."""

from __future__ import annotations

import mmap
import sys
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path

from ...state import state

_KERNELS = {"flash_attn": "../flash_attn_2_cuda*.so", "xformers": "_C*.so"}  # from the package's folder
_LINKED_TO = (b"libc10_cuda.so", b"libc10_hip.so")  # by every extension that was built for CUDA or ROCm

_searching = ContextVar("accel_shim_searching", default=False)
is_searching = _searching.get


class Broken(set[str]):
    """The packages whose import has failed."""


def usable(package: str) -> ModuleSpec | None:
    """Its spec, unless it is known not to work here. A vendor's port does work."""
    if package in state[Broken]:
        return None
    token = _searching.set(True)
    try:
        specs = (finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
    finally:
        _searching.reset(token)
    if spec is None or spec.loader is None:  # a bare folder of that name is no package
        return None
    return None if _is_built_for_cuda(package, *spec.submodule_search_locations or ()) else spec


@cache
def _is_built_for_cuda(package: str, *folders: str) -> bool:
    """Such a package may import well enough, and fail at its first call."""
    files = [file for folder in folders if package in _KERNELS for file in Path(folder).glob(_KERNELS[package])]
    return any(map(_links_to_cuda, files))


def _links_to_cuda(file: Path) -> bool:
    with suppress(OSError, ValueError), file.open("rb") as stream:
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)  # some are a gigabyte
        return any(content.find(library) >= 0 for library in _LINKED_TO)
    return False
