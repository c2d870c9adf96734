"""The SwiGLU feed-forward block."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn


def swiglu(
    x: Tensor,
    w1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    b2: Tensor | None,
    w3: Tensor,
    b3: Tensor | None,
    *,
    op: object = None,
) -> Tensor:
    _refuse(op)
    return F.linear(F.silu(F.linear(x, w1, b1)) * F.linear(x, w2, b2), w3, b3)


class SwiGLU(nn.Module):
    """Its parameters have the real layer's names and order, so checkpoints and seeds carry over."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int | None = None,
        bias: bool = True,
        *,
        _pack_weights: bool = True,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.hidden_features = hidden = hidden_features or in_features
        self.out_features = out_features or in_features
        self.w12 = nn.Linear(in_features, 2 * hidden, bias) if _pack_weights else None
        if not _pack_weights:
            self.w1, self.w2 = nn.Linear(in_features, hidden, bias), nn.Linear(in_features, hidden, bias)
        self.w3 = nn.Linear(hidden, self.out_features, bias)
        self.op = None

    def forward(self, x: Tensor) -> Tensor:
        _refuse(self.op)
        gate, value = (self.w1(x), self.w2(x)) if self.w12 is None else self.w12(x).chunk(2, -1)
        return self.w3(F.silu(gate) * value)


def _refuse(op: object) -> None:
    if op is not None:
        raise NotImplementedError(f"accel_shim's xformers has no SwiGLU kernel {op!r}. Pass op=None.")
