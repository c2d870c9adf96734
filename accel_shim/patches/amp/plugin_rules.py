"""CUDA's autocast rules for the ops that a plugin's copy of the list lacks, such as interpolate and rms_norm on Ascend.

They are not registered until the program has used a card by CUDA's name.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ... import targets
from ...engine.changes import Effect
from ...engine.patch import EMULATED, Patch
from ...state import state
from .. import dispatcher
from ..op_arguments import mapped
from .host_rules import IN_HALF, IN_WIDEST, RECURRENT


class _Kernels:
    library: torch.library.Library | None = None  # there while the patch is applied


def _register() -> None:
    library, device_type = state[_Kernels].library, targets.detected().type
    key = f"Autocast{dispatcher.key_of(device_type)}"
    if library is None or not (own := dispatcher.aten_ops(key)):  # the target has no autocast
        return
    for name in dispatcher.aten_ops("AutocastCUDA").union(RECURRENT) - own:
        packet = name.partition(".")[0]
        if not any(kernel in packet for kernel in ("cudnn", "fused", "flash")):  # NVIDIA's own
            in_half = packet in (*IN_HALF, "linalg_vecdot") or name in RECURRENT
            library.impl(name, partial(_kernel, dispatcher.find(f"aten::{name}"), in_half, device_type, key), key)


def _kernel(op: Any, in_half: bool, device_type: str, key: str, /, *args: Any, **kwargs: Any) -> Any:
    def is_eligible(value: Any) -> bool:
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype is not torch.float64
        return is_float and value.device.type == device_type

    half = torch.get_autocast_dtype(device_type)
    is_all_half = all(value.dtype is half for value in args if is_eligible(value))
    dtype = half if in_half or (op.overloadpacket.__name__ in IN_WIDEST and is_all_half) else torch.float32
    with dispatcher.excluding(key):
        return op(*mapped(torch.Tensor, lambda value: value.to(dtype) if is_eligible(value) else value, args), **kwargs)


@contextmanager
def _adding() -> Iterator[None]:
    kernels = state[_Kernels]
    library = kernels.library = torch.library.Library("aten", "IMPL")
    targets.on_first_use(_register)
    try:
        yield
    finally:
        kernels.library = None
        dispatcher.unregister(library)


PATCHES = [
    Patch(
        "torch:ops.aten",
        Effect(_adding),
        EMULATED,
        "ops that a plugin's autocast leaves alone follow CUDA's rule",
        only_on=lambda vendor: vendor.type in ("npu", "musa", "mlu", "sdaa", "mps"),
        variant="plugin autocast",
        needs=(
            *dispatcher.LISTS_OPS,
            *dispatcher.TAKES_KERNELS,
            *dispatcher.FINDS_KERNELS,
        ),
    )
]
