"""Change what a Python function does while it stays the same object.

Every early `from x import f`, re-export, default argument and table keyed by the function then follows the
change, and follows the undo, with no search for copies.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, update_wrapper
from types import CodeType, FunctionType
from typing import Any

_SLOT = "_accel_shim_call"
_FOR_INSPECT = ("__wrapped__", "__signature__")  # where it finds the source and the parameters
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def can_swap(function: object) -> bool:
    return type(function) is FunctionType and not function.__code__.co_flags & _SUSPENDS


def call_of(function: Any) -> Callable[..., Any] | None:
    """What a swapped function hands its arguments to."""
    defaults = function.__kwdefaults__ if type(function) is FunctionType else None
    return defaults.get(_SLOT) if defaults else None


class Swap:
    """While this is in place, calling `function` calls `build(original)`."""

    def __init__(self, function: FunctionType, build: Callable[[Any], Callable[..., Any]]) -> None:
        self._function = function
        self._before = function.__code__, function.__kwdefaults__
        self._attributes = {name: vars(function)[name] for name in _FOR_INSPECT if name in vars(function)}
        original = _copy(function)
        call = build(original)
        self._code = _forwarder_for(function.__code__)
        # In this order, a call from another thread finds the defaults that its code needs.
        function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), _SLOT: call}
        function.__code__ = self._code
        vars(function).update(__wrapped__=original, __signature__=_Signature.of(original))

    def is_run_by(self, function: object) -> bool:
        return getattr(function, "__code__", None) is self._code

    def undo(self) -> None:
        if not self.is_run_by(self._function):
            return  # someone swapped after us and holds our forwarder, which now passes straight through
        function = self._function
        function.__code__, function.__kwdefaults__ = self._before
        for name in _FOR_INSPECT:
            vars(function).pop(name, None)
        vars(function).update(self._attributes)


class _Signature(inspect.Signature):
    """For getfullargspec, which does not follow `__wrapped__`. Worked out when it is read, to keep apply() quick."""

    _function: Any

    @classmethod
    def of(cls, function: FunctionType) -> _Signature:
        signature = cls.__new__(cls)
        signature._function = function
        return signature

    def __getattr__(self, name: str) -> Any:
        return getattr(inspect.signature(object.__getattribute__(self, "_function")), name)


def _copy(function: FunctionType) -> FunctionType:
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    update_wrapper(twin, function)
    del vars(twin)["__wrapped__"]
    vars(twin).update(vars(function))
    return twin


def _forwarder_for(code: CodeType) -> CodeType:
    forwarder = _forwarder(code.co_freevars)
    # Programs test for a parameter with `"weights_only" in torch.load.__code__.co_varnames`.
    names = tuple(dict.fromkeys(forwarder.co_varnames + code.co_varnames))
    return forwarder.replace(co_name=code.co_name, co_varnames=names, co_nlocals=len(names))


@cache
def _forwarder(free_variables: tuple[str, ...]) -> CodeType:
    """Code that hands its arguments on. Python insists that it has as many free variables as the code it replaces."""
    names = ", ".join(free_variables)
    source = (
        f"def outer({names}):\n"
        f"    def forward(*args, {_SLOT}, **kwargs):\n"
        f"        return {_SLOT}(*args, **kwargs)\n"
        f"        [{names}]\n"
        f"    return forward\n"
    )
    namespace: dict[str, Any] = {}
    # The file name puts the frame inside the engine's folder, so that it is never taken for the caller.
    exec(compile(source, __file__.replace("swap.py", "<forwarder>"), "exec"), namespace)
    return namespace["outer"](*free_variables).__code__
