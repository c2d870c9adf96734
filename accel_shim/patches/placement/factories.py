"""The functions that make a tensor on a `device=`. The list comes from torch, so a new one is not missed."""

from __future__ import annotations

from collections.abc import Iterator
from types import BuiltinFunctionType
from typing import Any

import torch

from ...engine.changes import WrapHot
from ...engine.patch import Patch
from ...targets.translation import is_plain, translate
from ..declare import ROUTED, Function
from ..dispatcher import aten_ops
from .allocation import allocate
from .pinning import drop_pinning

# Bound by hand in torch, with no schema to find them by.
_UNDECLARED = (
    "torch:tensor",
    "torch:as_tensor",
    "torch:asarray",
    "torch:sparse_coo_tensor",
    "torch:sparse_compressed_tensor",
    "torch:sparse_csr_tensor",
    "torch:sparse_csc_tensor",
    "torch:sparse_bsr_tensor",
    "torch:sparse_bsc_tensor",
    "torch:_nested_tensor_from_tensor_list",
    "torch:Tensor.new",
    "torch.nested:nested_tensor",
    "torch.nested:as_nested_tensor",
    "torch.utils.dlpack:from_dlpack",
)


def factory_targets() -> list[str]:
    return sorted({*_UNDECLARED, *_found_in_torch()})


def _found_in_torch() -> Iterator[str]:
    # Parsing every schema would take most of the time that apply() may spend. A test compares this with that.
    for name in {op.partition(".")[0] for op in aten_ops("BackendSelect")}:
        if name.startswith("fft_"):
            yield f"torch.fft:{name[4:]}"
        elif type(vars(torch).get(name)) is BuiltinFunctionType:
            yield f"torch:{name}"
    # Those that may take their device from an input, such as zeros_like, need no backend selected.
    for name, value in list(vars(torch).items()):
        if type(value) is BuiltinFunctionType and "device=" in (value.__doc__ or "").partition("->")[0]:
            yield f"torch:{name}"
    yield from (f"torch:Tensor.{name}" for name in dir(torch.Tensor) if name.startswith("new_"))


def _placing(original: Function) -> Function:
    def factory(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return original(*args)
        if "pin_memory" in kwargs:
            drop_pinning(kwargs)
        device = kwargs.get("device")
        if device is None or is_plain(device):
            return original(*args, **kwargs)
        placed = kwargs["device"] = translate(device)
        return original(*args, **kwargs) if placed is device else allocate(original, args, kwargs)

    return factory


PATCHES = [
    Patch(target, WrapHot(_placing), ROUTED, "makes the tensor on the target", "device=accel_shim.device()")
    for target in factory_targets()
]
