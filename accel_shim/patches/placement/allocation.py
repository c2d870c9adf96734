"""Running out of memory raises CUDA's error, which programs catch in order to retry with a smaller batch."""

from typing import Any

import torch

from ...engine.patch import Function

# The host's allocator and MPS raise a plain RuntimeError.
_SIGNS = ("DefaultCPUAllocator", "MPS backend out of memory", "Invalid buffer size")


def allocate(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function whose device has been translated."""
    try:
        return function(*args, **kwargs)
    except RuntimeError as error:
        raise_if_out_of_memory(error)
        raise


def raise_if_out_of_memory(error: RuntimeError) -> None:
    if type(error) is RuntimeError and any(sign in str(error) for sign in _SIGNS):
        raise torch.OutOfMemoryError(f"CUDA out of memory on the device that stands in for it. {error}") from None
