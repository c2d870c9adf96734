"""When to narrow a dtype, and to what."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ... import targets
from ...engine import callers, notices, switch
from ...engine.changes import Decorate
from ...engine.patch import EMULATED, Function, Patch
from ...targets.translation import parse, place

_NARROWER: dict[object, torch.dtype] = {
    torch.float64: torch.float32,
    torch.complex128: torch.complex64,
    float: torch.float32,  # torch reads Python's types as the wide ones
    complex: torch.complex64,
}
# These widen for a step of their own, whose result is the same in float32 or is not the program's.
_HARMLESS = (
    "torch.amp.grad_scaler",
    "torch.distributed.fsdp.sharded_grad_scaler",
    "torch.jit._trace",
    "torch.testing",
    "torch._tensor_str",
)


def is_wide(dtype: Any) -> bool:
    return isinstance(dtype, (torch.dtype, type)) and dtype in _NARROWER


def cannot_hold_wide(device: Any) -> bool:
    """Whether `device`, spelled in any way, is the target and lacks float64."""
    if not switch.active():
        return False
    is_cuda, card = parse(device)
    if is_cuda:
        device = place(card)
    target = targets.detected()
    # A program that has never asked for CUDA keeps the vendor's own error, which it may be probing for.
    return target.in_use and str(device).partition(":")[0] == target.type and not target.has_float64


def narrow(dtype: Any) -> torch.dtype:
    """The dtype to use in place of a wide one. Says so, or raises in strict mode."""
    narrower, caller = _NARROWER[dtype], str(callers.caller().f_globals.get("__name__"))
    if caller == "torch.storage":  # it goes on to read the tensor's bytes as the dtype that it asked for
        return dtype
    if not caller.startswith(_HARMLESS):
        wide = "complex128" if narrower.is_complex else "float64"
        notices.warn(
            f"{targets.detected().type} has no {wide}, so this tensor is {narrower} there. "
            f"Ask for {narrower}, or keep the tensor on the CPU if it needs the precision."
        )
    return narrower


def narrowing(target: str, build: Callable[[Function], Function]) -> Patch:
    return Patch(
        target,
        Decorate(build),
        EMULATED,
        "float64 becomes float32 on a card that lacks it",
        "dtype=torch.float32",
        only_on=lambda vendor: vendor.float64 is not True,
        variant="float64",
    )
