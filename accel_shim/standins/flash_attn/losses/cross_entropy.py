"""The cross-entropy layer."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..ops.triton.cross_entropy import cross_entropy_loss


class CrossEntropyLoss(torch.nn.Module):
    def __init__(
        self,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        logit_scale: float = 1.0,
        lse_square_scale: float = 0.0,
        inplace_backward: bool = False,
        process_group: Any = None,
        return_z_loss: bool = False,
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise NotImplementedError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
        self.ignore_index, self.reduction, self.return_z_loss = ignore_index, reduction, return_z_loss
        self.label_smoothing, self.logit_scale, self.lse_square_scale = label_smoothing, logit_scale, lse_square_scale
        self.inplace_backward, self.process_group = inplace_backward, process_group

    def forward(self, input: Tensor, target: Tensor, precomputed_lse: Tensor | None = None) -> Any:
        terms = self.label_smoothing, self.logit_scale, self.lse_square_scale
        loss, z_loss = cross_entropy_loss(
            input, target, precomputed_lse, *terms, self.ignore_index, self.inplace_backward, self.process_group
        )
        if self.reduction != "none":
            rows = (target != self.ignore_index).sum() if self.reduction == "mean" else 1
            loss, z_loss = loss.sum() / rows, z_loss.sum() / rows
        return (loss, z_loss) if self.return_z_loss else loss
