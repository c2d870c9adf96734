"""A call's arguments, read and changed whether they came by position or by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ... import targets
from ..declare import Function


class Call:
    def __init__(self, order: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """`order` names the leading parameters. Signatures are not asked, because vendors' wrappers misreport them."""
        self._positions = {name: index for index, name in enumerate(order.split()[: len(args)])}
        self.args, self.kwargs = list(args), kwargs

    def __getitem__(self, name: str) -> Any:
        return self.args[self._positions[name]] if name in self._positions else self.kwargs.get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._positions:
            self.args[self._positions[name]] = value
        elif value is not None or name in self.kwargs:
            self.kwargs[name] = value

    def suits(self, function: Function) -> bool:
        """Does the function itself take these arguments, whatever the signature that it has copied says?"""
        try:
            inspect.signature(function, follow_wrapped=False).bind(*self.args, **self.kwargs)
        except TypeError:
            return False
        return True

    def to(self, function: Function) -> Any:
        """Make the call. Arguments that a vendor's narrower wrapper would refuse go to torch's function beneath it."""
        if cuda_was_named() and hasattr(function, "__wrapped__") and not self.suits(function):
            function = function.__wrapped__
        return function(*self.args, **self.kwargs)


def cuda_was_named() -> bool:
    """Has the program asked for a CUDA card or for nccl? Until it has, whatever torch refuses stays refused."""
    return targets.presumed().in_use


def once_cuda_is_named(callback: Callable[[], None]) -> None:
    if cuda_was_named():
        callback()
    elif callback not in targets.on_first_use:
        targets.on_first_use.append(callback)


def allow_host(original: Function, /, *args: Any, **kwargs: Any) -> None:
    """A wrapper for one of torch's checks that does nothing but refuse the CPU."""
    if not cuda_was_named():
        original(*args, **kwargs)
