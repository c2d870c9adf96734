"""The CPU as a card: a move between host and card copies, as on CUDA, and a move within one side does not.

A storage is marked with its side when CUDA code makes or moves it. An op's result has no mark, so a move copies it.
"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ...engine import layers
from ..function_modes import unobserved

MARK = "_accel_shim_side"
# A side is a card's index, or one of these.
HOST = -1
BESIDE = -2  # where another tensor is: `x.to(y.device)` does not say which side that is
UNSURE = -3  # only as a destination: a CPU device that may have come from a tensor, or may mean the host


def of(tensor: torch.Tensor) -> int | None:
    return getattr(_storage(tensor), MARK, None)


def mark(tensor: Any, side: int) -> Any:
    if (storage := _storage(tensor)) is not None:
        setattr(storage, MARK, max(side, BESIDE))
    return tensor


def bring(tensor: torch.Tensor, side: int, by_module: bool = False) -> torch.Tensor:
    """The tensor itself if it is on that side, else a copy that is."""
    if _is_there(tensor, side):
        return tensor
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    if by_module and is_parameter and _alone_holds_its_memory(tensor):  # the module would drop the original
        return mark(tensor, side)
    copy = layers.unpatched(torch.Tensor.to)(tensor, "cpu", copy=True)
    if type(tensor) is torch.Tensor and copy.requires_grad and tensor.is_leaf and of(tensor) is None:
        with suppress(RuntimeError):  # under torch.func
            copy.retain_grad()  # the leaf may have been on that side, and then the program reads the result's gradient
    return mark(copy, side)


def bring_storage(storage: torch.UntypedStorage, side: int | None) -> torch.UntypedStorage:
    if getattr(storage, MARK, None) != side:
        storage = storage.clone()
        setattr(storage, MARK, side)
    return storage


def _is_there(tensor: torch.Tensor, side: int) -> bool:
    known = of(tensor)
    if side == BESIDE:  # weights and activations are moved beside one another at every step
        return known != HOST if known is not None else isinstance(tensor, torch.nn.Parameter) or tensor.requires_grad
    return known == max(side, BESIDE)


def _storage(tensor: Any) -> torch.UntypedStorage | None:
    """None for a sparse tensor, or one of torch.func's."""
    try:
        with unobserved():
            return tensor.untyped_storage()
    except (RuntimeError, AttributeError):
        return None


def _alone_holds_its_memory(tensor: torch.Tensor) -> bool:
    storage, use_count = _storage(tensor), getattr(torch._C, "_storage_Use_Count", None)
    if storage is None or use_count is None or use_count(storage._cdata) > 2:  # the tensor's use, and ours
        return False
    return not storage.is_shared() and (storage.resizable() or _is_a_private_view_of_a_file(storage))


def _is_a_private_view_of_a_file(storage: torch.UntypedStorage) -> bool:
    """As are weights from safetensors, which a copy would hold twice. NumPy's memory has another owner."""
    with suppress(OSError):
        maps = re.findall(rb"(?m)^(\w+)-(\w+) ...p \S+ \S+ [1-9]", Path("/proc/self/maps").read_bytes())
        return any(int(start, 16) <= storage.data_ptr() < int(end, 16) for start, end in maps)
    return False
