"""Stand-ins for callables written in C and for classes, which compare, hash, pickle and introspect as the original.

Equality is what keeps `__torch_function__` tables working: they are keyed by one and asked with the other.
"""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable
from functools import reduce
from types import MethodType
from typing import Any

from wrapt import BaseObjectProxy


class Proxy(BaseObjectProxy):
    """Each has a class of its own, whose `__call__` is the replacement itself: one Python frame for each call."""

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __copy__(self) -> Proxy:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Proxy:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        # As a reference to the original, so that the pickle opens without the shim.
        original = self.__wrapped__
        if isinstance(original, type) or not hasattr(original, "__self__") and not hasattr(original, "__objclass__"):
            module, name = original.__module__, original.__qualname__
            if reduce(lambda owner, part: getattr(owner, part, None), name.split("."), _module(module)) is self:
                return name
            return copy.copy, (original,)
        return original.__reduce_ex__(protocol)


def _module(name: str) -> Any:
    return importlib.import_module(name)


def for_callable(original: Any, call: Callable[..., Any]) -> Proxy:
    members: dict[str, Any] = {"__call__": staticmethod(call)}
    if hasattr(type(original), "__get__"):  # a builtin function does not bind as a class attribute; a method does

        def bind(self: Proxy, instance: object, owner: type | None = None) -> Any:
            return self if instance is None else MethodType(call, instance)

        members["__get__"] = bind
    return type("Proxy", (Proxy,), members)(original)


def for_class(original: type, call: Callable[..., Any], backing: Callable[[], type | None]) -> Proxy:
    """`backing()` is the class that stands in for the current caller, or None if the original serves."""

    def either() -> tuple[type, ...]:
        return (backing() or original, original)

    members = {
        "__call__": staticmethod(call),
        "__instancecheck__": lambda self, instance: isinstance(instance, either()),
        "__subclasscheck__": lambda self, other: other is self or issubclass(other, either()),
        "__mro_entries__": lambda self, bases: either()[:1],
    }
    return type("Proxy", (Proxy,), members)(original)
