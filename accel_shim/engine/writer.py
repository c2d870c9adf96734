"""The one place that writes to another package's attributes, and keeps what is needed to put them back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import wrapt

from . import proxies
from .patch import Absent, Installed, Patch
from .swap import Swap, can_swap

Build = Callable[[Any], Any]


def wrap(patch: Patch, build: Build) -> Installed:
    """Have the callable at the patch's target call `build(original)`."""
    slot = _Slot(patch)
    found = slot.read()
    function = found.__func__ if isinstance(found, (staticmethod, classmethod)) else found
    if can_swap(function) and slot.owns(function):
        return _Swapped(slot, function, build)
    if not callable(found):
        raise Absent(f"{patch.name} is not callable in this version")
    return replace_everywhere(patch, lambda original: proxies.for_callable(original, patch.target, build(original)))


def assign(patch: Patch, build: Build) -> Installed:
    return _Assigned(_Slot(patch), build)


def replace_everywhere(patch: Patch, build: Build) -> Installed:
    """Assign, and rebind the copies that `from module import name` made."""
    return _Assigned(_Slot(patch), build, with_copies=True)


class _Slot:
    def __init__(self, patch: Patch) -> None:
        *parents, self.attribute = patch.path.split(".")
        self.package = patch.module.partition(".")[0]
        self.owner: Any = sys.modules[patch.module]
        try:
            for parent in parents:
                self.owner = getattr(self.owner, parent)
            self.read()
        except AttributeError:
            raise Absent(f"this version of {self.package} has no {patch.target.replace(':', '.')}") from None
        self.inherited = self.attribute not in vars(self.owner)

    def read(self) -> Any:
        if isinstance(self.owner, type):  # the descriptor itself, not what it returns
            return wrapt.resolve_path(self.owner, self.attribute)[2]
        return getattr(self.owner, self.attribute)

    def owns(self, function: Any) -> bool:
        """A base class's function, or one that another package put here, has other users whom we must not affect."""
        return not self.inherited and str(function.__module__).partition(".")[0] == self.package

    def leads_to(self, wanted: object) -> bool:
        with suppress(AttributeError, RuntimeError):
            return any(link is wanted for link in wrapt.wrapper_chain(self.read()))
        return False


class _Swapped:
    def __init__(self, slot: _Slot, function: Any, build: Build) -> None:
        self._slot, self._function = slot, function
        self._swap = Swap(function, build)

    def in_place(self) -> bool:
        layers = wrapt.wrapper_chain(self._function)  # a second patch of the function keeps ours as its original
        return self._slot.leads_to(self._function) and any(map(self._swap.is_run_by, layers))

    def undo(self) -> None:
        self._swap.undo()


class _Assigned:
    def __init__(self, slot: _Slot, build: Build, with_copies: bool = False) -> None:
        self._slot, self._original = slot, slot.read()
        self._new = build(self._original)
        self._with_copies = with_copies and isinstance(slot.owner, ModuleType)
        setattr(slot.owner, slot.attribute, self._new)
        if self._with_copies:
            _rebind(self._original, self._new, spare=slot.package)

    def in_place(self) -> bool:
        return self._slot.leads_to(self._new)

    def undo(self) -> None:
        slot = self._slot
        if vars(slot.owner).get(slot.attribute) is not self._new:
            # Someone wrapped on top. wrapt can take us out from under its own kind; under any other we stay, inert.
            with suppress(Exception):
                wrapt.unwrap_object(slot.owner, slot.attribute, self._new)
        elif slot.inherited:
            delattr(slot.owner, slot.attribute)
        else:
            setattr(slot.owner, slot.attribute, self._original)
        if self._with_copies:
            _rebind(self._new, self._original)


_rebinds: list[tuple[Any, Any, str | None]] = []


def _rebind(old: object, new: object, spare: str | None = None) -> None:
    _rebinds.append((old, new, spare))


@contextmanager
def batch() -> Iterator[None]:
    """Do all the rebinding of the writes inside in one pass over the loaded modules."""
    try:
        yield
    finally:
        pending = _rebinds[:]
        _rebinds.clear()
        if pending:
            _rebind_globals(pending)


def _rebind_globals(rebinds: list[tuple[Any, Any, str | None]]) -> None:
    successors = {id(old): new for old, new, _ in rebinds}
    # A package's private copies of its own originals are left alone: it compares and pickles them by identity.
    spared = {spare for _, _, spare in rebinds}
    spared = set() if None in spared else spared | sys.stdlib_module_names
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] in spared or not issubclass(type(module), ModuleType):
            continue
        namespace = ModuleType.__getattribute__(module, "__dict__")  # without waking a lazy module
        if successors.keys().isdisjoint(map(id, list(namespace.values()))):
            continue
        for key, value in list(namespace.items()):
            for _ in rebinds:  # an attribute that is patched twice takes two steps
                if id(value) not in successors:
                    break
                namespace[key] = value = successors[id(value)]
