"""The ops that torch expects of an accelerator but has no CPU kernel for, written in terms of those that it has."""

import torch

from . import recurrent, sync_batch_norm

_library = torch.library.Library("aten", "IMPL")  # registrations last as long as this object


def _never_left_aligned(tensor: torch.Tensor, mask: torch.Tensor) -> bool:
    """Keeps nn.TransformerEncoder off its fast path, which needs nested tensors."""
    return False


def register() -> None:
    for key in ("AutogradPrivateUse1", "PrivateUse1"):  # the first differentiates; the second serves inference_mode
        _library.impl("_thnn_fused_lstm_cell", recurrent.lstm_cell, key)
        _library.impl("_thnn_fused_gru_cell", recurrent.gru_cell, key)
    for kernel in sync_batch_norm.KERNELS:
        _library.impl(kernel.__name__, kernel, "PrivateUse1")
    _library.impl("_nested_tensor_from_mask_left_aligned", _never_left_aligned, "PrivateUse1")
