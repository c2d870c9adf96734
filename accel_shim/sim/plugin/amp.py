"""A vendor's own spellings of mixed precision."""

from collections.abc import Callable
from typing import Any

import torch

from .runtime import DEVICE_TYPE


class autocast(torch.amp.autocast_mode.autocast):
    def __init__(self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True) -> None:
        super().__init__(DEVICE_TYPE, dtype=dtype, enabled=enabled, cache_enabled=cache_enabled)


class GradScaler(torch.amp.grad_scaler.GradScaler):
    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        super().__init__(DEVICE_TYPE, init_scale, growth_factor, backoff_factor, growth_interval, enabled)


def custom_fwd(fwd: Callable[..., Any] | None = None, *, cast_inputs: torch.dtype | None = None) -> Any:
    return torch.amp.autocast_mode.custom_fwd(fwd, device_type=DEVICE_TYPE, cast_inputs=cast_inputs)


def custom_bwd(bwd: Callable[..., Any]) -> Any:
    return torch.amp.autocast_mode.custom_bwd(bwd, device_type=DEVICE_TYPE)


def is_autocast_enabled() -> bool:
    return torch._C.is_autocast_enabled(DEVICE_TYPE)


def set_autocast_enabled(enable: bool) -> None:
    torch._C.set_autocast_enabled(DEVICE_TYPE, enable)


def get_autocast_dtype() -> torch.dtype:
    return torch._C.get_autocast_dtype(DEVICE_TYPE)


def set_autocast_dtype(dtype: torch.dtype) -> None:
    torch._C.set_autocast_dtype(DEVICE_TYPE, dtype)
