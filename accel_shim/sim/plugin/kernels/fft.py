"""The transforms behind torch.stft and torch.istft, which an accelerator also has in half precision."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .by_copy import overload, run_by_copy

WIDER = {torch.float16: torch.float32, torch.complex32: torch.complex64}
NARROWER = {wide: narrow for narrow, wide in WIDER.items()}


def _transform(name: str, signal: Tensor, *args: Any) -> Tensor:
    out = run_by_copy(overload(name), signal.to(WIDER.get(signal.dtype, signal.dtype)), *args)
    return out.to(NARROWER[out.dtype]) if signal.dtype in WIDER else out


KERNELS = {name: partial(_transform, name) for name in ("_fft_r2c", "_fft_c2c", "_fft_c2r")}
