"""A string that names the real thing, for code that looks for CUDA's name in it."""

from __future__ import annotations

from typing import Any

from . import callers, switch
from .callers import Role


class Alias(str):
    """Prints, hashes and pickles as the real name. To application code, comparisons and searches find CUDA's too."""

    cuda_name: str

    def __new__(cls, name: str, cuda_name: str) -> Alias:
        self = super().__new__(cls, name)
        self.cuda_name = cuda_name
        return self

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == other or (self.cuda_name == other and _application_asks())

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __contains__(self, part: Any) -> bool:
        return part in str(self) or (part in self.cuda_name and _application_asks())

    def startswith(self, *args: Any) -> bool:
        return str(self).startswith(*args) or (self.cuda_name.startswith(*args) and _application_asks())

    def lower(self) -> str:
        return Alias(str(self).lower(), self.cuda_name.lower())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return str, (str(self),)  # so that a checkpoint which holds it opens without the shim


def _application_asks() -> bool:
    return switch.active() and callers.role() is Role.APPLICATION
