"""torch.npu.FloatTensor and its kin."""

from typing import Any

import torch

from .runtime import DEVICE_TYPE, index_of

KINDS = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")


class LegacyType(type):
    dtype: torch.dtype
    _host: Any

    def __instancecheck__(cls, obj: object) -> bool:
        return isinstance(obj, torch.Tensor) and obj.device.type == DEVICE_TYPE and obj.dtype == cls.dtype

    def __call__(cls, *args: Any, device: Any = None) -> torch.Tensor:
        on_host = cls._host(*(arg.cpu() if cls.__instancecheck__(arg) else arg for arg in args))
        return torch._C.TensorBase.to(on_host, torch.device(DEVICE_TYPE, index_of(device)))


def _legacy_type(name: str) -> LegacyType:
    host = getattr(torch, name)
    # Tensor.type(cls) parses the class's C-level name, so that name is dotted.
    return LegacyType(f"torch.{DEVICE_TYPE}.{name}", (), {"dtype": host.dtype, "_host": host})


LEGACY_TYPES = {f"{kind}Tensor": _legacy_type(f"{kind}Tensor") for kind in KINDS}
