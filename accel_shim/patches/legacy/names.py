"""Strings in which torch names the real device to code that looks for "cuda" in them."""

from __future__ import annotations

from typing import Any


class AlsoKnownAs(str):
    """Prints, hashes and pickles as the real name. Comparisons and searches find CUDA's name for it too."""

    cuda_name: str

    def __new__(cls, name: str, cuda_name: str) -> AlsoKnownAs:
        self = super().__new__(cls, name)
        self.cuda_name = cuda_name
        return self

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == other or self.cuda_name == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __contains__(self, part: Any) -> bool:
        return part in str(self) or part in self.cuda_name

    def startswith(self, *args: Any) -> bool:
        return str(self).startswith(*args) or self.cuda_name.startswith(*args)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return str, (str(self),)
