"""What takes a device and is not a tensor: the default device, generators and torch.accelerator."""

from __future__ import annotations

from typing import Any

import torch

from ...engine.arguments import converting
from ...engine.changes import Wrap, WrapClass
from ...engine.patch import ROUTED, Patch
from ...targets.translation import translate
from ..declare import on_accelerator


def _unless_integer(device: Any) -> Any:
    return translate(device) if isinstance(device, (str, torch.device)) else device


_DEVICE = "accel_shim.device()"
PATCHES = [
    Patch(
        "torch.utils._device:DeviceContext.__init__",
        Wrap(converting("self device", device=translate)),
        ROUTED,
        'set_default_device and `with torch.device("cuda")` choose the target',
        f"with {_DEVICE}:",
    ),
    Patch(
        "torch:Generator",
        WrapClass(converting("device", device=translate)),
        ROUTED,
        "makes a generator on the target",
        f"torch.Generator({_DEVICE})",
    ),
    Patch(
        "torch.accelerator:_get_device_index",
        Wrap(converting("device", device=_unless_integer)),
        ROUTED,
        "torch.accelerator's functions accept a CUDA device",
        _DEVICE,
        only_on=on_accelerator,
    ),
]
