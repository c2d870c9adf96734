"""Run a callback once a module has been imported.

wrapt has such hooks, but they cannot be removed, and importing wrapt costs ten interpreter starts.
This file runs at start-up, so it imports nothing that Python has not loaded already.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_waiting: "dict[str, list[Callable[[], None]]]" = {}
# Modules that ran to their end, but whose import failed in a callback. torch cannot be run twice in
# one process, so a second import gets the same module, and the callback again.
_refused: "dict[str, ModuleType]" = {}
_finishing: "set[str]" = set()  # modules that have run and are in their callbacks
_asking: "set[tuple[int, str]]" = set()  # by thread: other hooks, wrapt's among them, search sys.meta_path in turn


def when_imported(name: str, callback: "Callable[[], None]") -> None:
    """Call `callback` now if the module is ready, else when it is. A callback that raises fails that import."""
    if is_ready(name):
        callback()
        return
    callbacks = _waiting.setdefault(name, [])
    if callback not in callbacks:
        callbacks.append(callback)
    if sys.modules.get(name) is not None:
        _watch_running_import(sys.modules[name].__spec__)
    _place_finder()


def is_ready(name: str) -> bool:
    module = sys.modules.get(name)
    if module is None:
        return False
    return name in _finishing or not getattr(getattr(module, "__spec__", None), "_initializing", False)


def is_waiting(name: str, callback: "Callable[[], None]") -> bool:
    return callback in _waiting.get(name, ())


def forget_all() -> None:
    _waiting.clear()
    _place_finder()


def _notify(name: str) -> None:
    while callbacks := _waiting.get(name):
        callback = callbacks.pop(0)
        try:
            callback()
        except BaseException:
            _waiting.setdefault(name, []).insert(0, callback)
            raise
    _waiting.pop(name, None)
    _place_finder()


def _place_finder() -> None:
    """Be on sys.meta_path only while there is something to wait for."""
    needed = bool(_waiting or _refused)
    if needed and _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    elif not needed and _Finder in sys.meta_path:
        # A new list, because another thread may be walking the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _Finder]


def _watch_running_import(spec: "Any") -> None:
    """Catch the end of an import that began before we were asked, as when that module is what imported torch.

    It is too late to wrap its loader, but importlib lowers a flag on the spec when the module has run.
    """
    plain: Any = type(spec)
    if "__setattr__" in vars(plain):
        return  # watched already

    def on_set(self: "Any", attribute: str, value: object) -> None:
        plain.__setattr__(self, attribute, value)
        if attribute == "_initializing" and not value:
            self.__class__ = plain
            if self.name in sys.modules:
                _notify(self.name)

    spec.__class__ = type(plain.__name__, (plain,), {"__setattr__": on_set})


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _waiting and name not in _refused:
            return None
        from _thread import get_ident

        question = (get_ident(), name)
        if question in _asking:
            return None
        _asking.add(question)
        try:
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(name, spec.loader)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            _asking.discard(question)


class _Loader:
    def __init__(self, name: str, loader: "Any") -> None:
        self._name, self._loader = name, loader

    def __getattr__(self, attribute: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), attribute)

    def create_module(self, spec: "ModuleSpec") -> "ModuleType | None":
        return _refused.get(self._name) or self._loader.create_module(spec)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        if _refused.pop(self._name, None) is None:
            self._loader.exec_module(module)
        _finishing.add(self._name)
        try:
            _notify(self._name)
        except BaseException:
            _refused[self._name] = module
            _place_finder()
            raise
        finally:
            _finishing.discard(self._name)
