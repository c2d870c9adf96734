"""Callers may name the kernel that they want. Those named here are all exact attention, and get the same result."""

from __future__ import annotations

from typing import ClassVar

import torch


class AttentionOpBase:
    NAME: ClassVar[str]
    SUPPORTED_DTYPES: ClassVar[tuple[torch.dtype, ...]] = (torch.float32, torch.float16, torch.bfloat16)

    @classmethod
    def is_available(cls) -> bool:
        return True


AttentionOp = tuple[type[AttentionOpBase] | None, type[AttentionOpBase] | None]
