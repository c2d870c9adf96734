"""A call's arguments, read and changed whether they came by position or by name."""

from __future__ import annotations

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

    def to(self, function: Function) -> Any:
        return function(*self.args, **self.kwargs)


def cuda_was_named() -> bool:
    """Has the program asked for a CUDA card or for nccl? Until it has, whatever torch refuses stays refused."""
    return targets.presumed().in_use
