"""How the plugin refuses: with a RuntimeError, whatever the cause."""

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def require_floats(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        require(tensor.dtype in FLOATS, f"{name} must be float16, bfloat16 or float32, but got {tensor.dtype}")
