"""Select and add whole samples, as stochastic depth does."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def scaled_index_add(
    input: Tensor, index: Tensor, source: Tensor, scaling: Tensor | None = None, alpha: float = 1.0
) -> Tensor:
    """Add `alpha * scaling * source` to rows `index` of `input`, in place."""
    scaled = source if scaling is None else source * scaling
    return input.index_add_(0, index, scaled.to(input.dtype), alpha=alpha)


def index_select_cat(sources: Sequence[Tensor], indices: Sequence[Tensor]) -> Tensor:
    """The chosen rows of each source, all in one dimension."""
    # Not index_select, which keeps its input for the backward pass: callers go on to change that in place.
    return torch.cat([source[rows].flatten() for source, rows in zip(sources, indices, strict=True)])
