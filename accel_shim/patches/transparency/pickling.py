"""A generator is pickled with whatever `torch.Generator` is at that moment, which must not be our stand-in."""

from __future__ import annotations

import copyreg
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ...engine import layers
from ...engine.changes import Effect
from ...engine.patch import EMULATED, Absent, Patch


def _reduce(generator: torch.Generator) -> Any:
    kind, *rest = generator.__reduce__()
    return layers.unpatched(kind), *rest


@contextmanager
def _with_torchs_own_class() -> Iterator[None]:
    kind = type(torch.default_generator)
    if kind in copyreg.dispatch_table:
        raise Absent("the program pickles generators in its own way")
    copyreg.pickle(kind, _reduce)
    try:
        yield
    finally:
        if copyreg.dispatch_table.get(kind) is _reduce:
            del copyreg.dispatch_table[kind]


PATCHES = [
    Patch("torch:Generator", Effect(_with_torchs_own_class), EMULATED, "pickles as without the shim", variant="pickle")
]
