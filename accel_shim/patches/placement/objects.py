"""What takes a device and is not a tensor: the default device, generators and torch.accelerator."""

from __future__ import annotations

from typing import Any

import torch

from ...engine.changes import Wrap, WrapClass
from ...engine.patch import Patch
from ...targets.translation import translate
from ..declare import ROUTED, Function, on_accelerator


def translating(position: int, name: str = "device") -> Function:
    """A wrapper that translates one parameter, whether it comes by position or by name."""

    def wrapper(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], translate(args[position]), *args[position + 1 :])
        elif name in kwargs:
            kwargs[name] = translate(kwargs[name])
        return original(*args, **kwargs)

    return wrapper


def _card_index(original: Function, device: Any, /, *args: Any, **kwargs: Any) -> Any:
    return original(translate(device) if isinstance(device, (str, torch.device)) else device, *args, **kwargs)


_DEVICE = "accel_shim.device()"
PATCHES = [
    Patch(
        "torch.utils._device:DeviceContext.__init__",
        Wrap(translating(1)),
        ROUTED,
        'set_default_device and `with torch.device("cuda")` choose the target',
        f"with {_DEVICE}:",
    ),
    Patch(
        "torch:Generator",
        WrapClass(translating(0)),
        ROUTED,
        "makes a generator on the target",
        f"torch.Generator({_DEVICE})",
    ),
    Patch(
        "torch.accelerator:_get_device_index",
        Wrap(_card_index),
        ROUTED,
        "torch.accelerator's functions accept a CUDA device",
        _DEVICE,
        only_on=on_accelerator,
    ),
]
