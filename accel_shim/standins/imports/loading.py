"""Load a stand-in under the real package's name."""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any

from ...state import state
from .. import offers, served
from . import access, installed


class _Name(str):
    """A stand-in's key in sys.modules, which equals its text only for those who may have the stand-in.

    Once a module is loaded, `import` and `find_spec` consult no hook: they look it up in that dict.
    """

    __slots__ = ()

    def __hash__(self) -> int:  # in Python, or torch.compile cannot trace a look into sys.modules
        return hash(str(self))

    def __eq__(self, other: object) -> bool:
        if str.__eq__(self, other) is not True:
            return False
        return type(other) is _Name or access.may_have(str(self).partition(".")[0])

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def find_spec(name: str, path: Any) -> ModuleSpec | None:
    name = str(name)  # a reload passes our key
    if "." in name:
        return _stand_in(name) if any(str(folder).startswith(offers.FOLDER) for folder in path or ()) else None
    if installed.is_searching() or not access.may_have(name):
        return None
    if real := installed.usable(name):
        real.loader = _RealElseStandIn(real.loader)  # type: ignore[assignment]
        return real
    return _stand_in(name)


def _stand_in(name: str) -> ModuleSpec | None:
    file = served.file_of(name)
    return spec_from_file_location(_Name(name), file, loader=_Loader(name, str(file))) if file else None


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        offers.on_removal(self.name.partition(".")[0], partial(sys.modules.pop, spec.name, None))
        module = ModuleType(self.name)
        module.__package__ = str(spec.parent)
        return module


class _RealElseStandIn:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, attribute: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), attribute)

    def exec_module(self, module: Any) -> None:
        spec = module.__spec__
        module.__loader__ = spec.loader = self._loader
        try:
            self._loader.exec_module(module)
            return
        except (ImportError, OSError, RuntimeError):  # its kernels are missing, or do not load
            state[installed.Broken].add(spec.name)
        for name in [name for name in sys.modules if name.partition(".")[0] == spec.name]:
            del sys.modules[name]
        spec.name = import_module(spec.name).__spec__.name  # type: ignore[union-attr]  # the key that importlib reads next
