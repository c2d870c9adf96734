"""Backend names: CUDA's spellings turned into the target's, and what application code hears back."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist

from ... import targets
from ...engine import callers, report, switch
from ...engine.callers import Role
from ...engine.changes import Replace, Wrap
from ...engine.patch import Patch
from ...targets.translation import place
from ..declare import EMULATED, Function
from .calls import cuda_was_named

NCCL, GLOO, UNDEFINED = "nccl", "gloo", "undefined"

on_cuda: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # a translated group -> the backend that it was asked for


class BackendName(str):
    """Prints as the real backend. To application code it also equals the name that the group has on CUDA."""

    on_cuda: str

    def __new__(cls, real: str, on_cuda: str) -> BackendName:
        self = super().__new__(cls, real)
        self.on_cuda = on_cuda
        return self

    def __eq__(self, other: object) -> bool:
        return str(self) == other or (self.on_cuda == other and _application_asks())

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __contains__(self, part: Any) -> bool:
        return part in str(self) or (part in self.on_cuda and _application_asks())

    __hash__ = str.__hash__

    def lower(self) -> str:
        return self  # torch has lowered it already

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)  # so that a checkpoint which holds it opens without the shim


def _application_asks() -> bool:
    return switch.active() and callers.role() is Role.APPLICATION


def cuda_spelling(backend: Any) -> str | None:
    """`backend` in lower case if it names nccl or cuda, else None."""
    if isinstance(backend, BackendName):
        return backend.on_cuda
    if not isinstance(backend, str):
        return None
    spelling = backend.lower()
    return spelling if {NCCL, "cuda"} & set(spelling.replace(":", ",").split(",")) else None


def translate(spelling: str) -> str:
    """The target's backend for "nccl", or for a list such as "cpu:gloo,cuda:nccl"."""
    place(None)  # as on CUDA, there is no such group without a card
    target = targets.current()
    real = target.collective_backend if spelling == NCCL else _translate_list(spelling)
    report.note_translation(spelling, real)
    return real


def _translate_list(spelling: str) -> str:
    pairs = [pair.split(":") for pair in spelling.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        return spelling  # for torch to refuse
    target = targets.current()
    backends = {device: backend for device, backend in pairs if device != "cuda"}
    for backend in (backend for device, backend in pairs if device == "cuda"):
        real = target.collective_backend if backend == NCCL else backend
        backends.setdefault("cpu" if real == GLOO else target.type, real)  # gloo serves a card through the host
    return GLOO if backends == {"cpu": GLOO} else ",".join(map(":".join, backends.items()))


def _get_backend(original: Function, /, group: Any = None) -> str:
    real = original(group)
    if real == UNDEFINED:  # torch's word for "whichever is the default"
        if not cuda_was_named():
            return real
        real = targets.presumed().collective_backend
    name = on_cuda.get(group or dist.group.WORLD) or _own_as_nccl(real)
    if name == real:
        return real
    report.note_call()
    return BackendName(real, name)


def _own_as_nccl(real: str) -> str:
    target = targets.presumed()
    own = target.collective_backend
    if own == GLOO:
        return real
    return NCCL if real == own else real.replace(f"{target.type}:{own}", f"cuda:{NCCL}")


def _is_backend_available(original: Function, /, backend: Any) -> bool:
    return cuda_spelling(backend) == NCCL or original(backend)


_BACKEND = "accel_shim.collective_backend()"
PATCHES = [
    Patch(
        "torch.distributed:get_backend",
        Wrap(_get_backend, Role.APPLICATION),
        EMULATED,
        'the real name, which to application code also equals "nccl"',
        f"dist.get_backend() == {_BACKEND}",
    ),
    Patch(
        "torch.distributed:is_nccl_available",
        Replace(lambda: True, Role.APPLICATION),
        EMULATED,
        "application code hears yes",
        _BACKEND,
    ),
    Patch(
        "torch.distributed:is_backend_available",
        Wrap(_is_backend_available, Role.APPLICATION),
        EMULATED,
        'application code hears yes for "nccl"',
        _BACKEND,
    ),
]
