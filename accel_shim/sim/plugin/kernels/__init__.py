"""The ops that torch expects of an accelerator but has no CPU kernel for, written in terms of those that it has."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..runtime import KEY
from . import fft, recurrent, sparse, sync_batch_norm

Kernels = Mapping[tuple[str, str], Callable[..., Any] | None]  # by op ("add.out") and dispatch key

_library = torch.library.Library("aten", "IMPL")  # registrations last as long as this object


def _never_left_aligned(tensor: torch.Tensor, mask: torch.Tensor) -> bool:
    """Keeps nn.TransformerEncoder off its fast path, which needs nested tensors."""
    return False


def register(own: Kernels) -> None:
    """`own` has the vendor's kernels and refusals, which come before the common ones. None leaves an op out."""
    cells: dict[str, Any] = {"_thnn_fused_lstm_cell": recurrent.lstm_cell, "_thnn_fused_gru_cell": recurrent.gru_cell}
    dense = {
        **cells,  # for inference_mode
        **fft.KERNELS,
        **{kernel.__name__: kernel for kernel in sync_batch_norm.KERNELS},
        "_nested_tensor_from_mask_left_aligned": _never_left_aligned,
    }
    kernels = {
        **{(name, f"Autograd{KEY}"): cell for name, cell in cells.items()},
        **{(name, KEY): kernel for name, kernel in dense.items()},
        **sparse.kernels(KEY),
        **own,
    }
    for (name, key), kernel in kernels.items():
        if kernel is not None:
            _library.impl(name, kernel, key)
