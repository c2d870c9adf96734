"""Tensors that exist: moving a wide one to the card, and asking for a wide dtype on it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ...engine.patch import MISSING, Function
from ..shortcuts import only_for
from .narrowing import WIDE, cannot_hold_wide, is_wide, narrow, narrowing

# Those of torch's operators that programs ask to compute in a wider dtype than their input's.
_ACCUMULATING = ("sum", "nansum", "mean", "nanmean", "prod", "cumsum", "cumprod", "softmax", "log_softmax")


def _narrowed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return (
        tuple(narrow(value) if is_wide(value) else value for value in args),
        {key: narrow(value) if is_wide(value) else value for key, value in kwargs.items()},
    )


def _moving(original: Function) -> Function:
    def to(self: torch.Tensor = MISSING, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(self, torch.Tensor):  # for torch to refuse
            return original(*(() if self is MISSING else (self, *args)), **kwargs)
        first = args[0] if args else kwargs.get("device")
        if isinstance(first, torch.Tensor):  # a dtype and a device that go together already
            return original(self, *args, **kwargs)
        asked = next((value for value in (*args[:2], kwargs.get("dtype")) if _is_dtype(value)), None)
        device = None if _is_dtype(first) else first
        if asked is None:
            if device is not None and cannot_hold_wide(device) and is_wide(self.dtype):
                if len(args) > 1:  # Module.to passes None for the dtype
                    args = (device, narrow(self.dtype), *args[2:])
                else:
                    kwargs["dtype"] = narrow(self.dtype)
        elif is_wide(asked) and cannot_hold_wide(self.device if device is None else device):
            args, kwargs = _narrowed(args, kwargs)
        return original(self, *args, **kwargs)

    return only_for(WIDE, to, original, inherited=True)


def _is_dtype(value: Any) -> bool:
    return isinstance(value, (torch.dtype, type))


def _widening_to(dtype: torch.dtype) -> Callable[[Function], Function]:
    def build(original: Function) -> Function:
        def widen(self: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
            if cannot_hold_wide(self.device):
                return torch.Tensor.to(self, narrow(dtype), *args, **kwargs)
            return original(self, *args, **kwargs)

        return widen

    return build


def _computing(original: Function) -> Function:
    def compute(*args: Any, **kwargs: Any) -> Any:
        if is_wide(kwargs.get("dtype", args[-1] if args else None)):
            tensor = args[0] if args else kwargs.get("input")
            if isinstance(tensor, torch.Tensor) and cannot_hold_wide(tensor.device):
                args, kwargs = _narrowed(args, kwargs)
        return original(*args, **kwargs)

    return only_for(WIDE, compute, original)


PATCHES = [
    narrowing("torch:Tensor.to", _moving),  # Tensor.cuda and Module.to end here too
    narrowing("torch:Tensor.double", _widening_to(torch.float64)),
    narrowing("torch:Tensor.cdouble", _widening_to(torch.complex128)),
    narrowing("torch:Tensor.type", _computing),
    *(narrowing(f"torch:{owner}{name}", _computing) for name in _ACCUMULATING for owner in ("", "Tensor.")),
    narrowing("torch.linalg:vector_norm", _computing),
    narrowing("torch.linalg:norm", _computing),
]
