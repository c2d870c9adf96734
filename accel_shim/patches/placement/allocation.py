"""Running out of memory raises CUDA's error, which programs catch in order to retry with a smaller batch."""

from typing import Any

import torch

from ... import targets
from ...engine.patch import Function

CUDAS_WORDS = "CUDA out of memory"
# The host's allocator, MPS, Gaudi and older plugins raise a plain RuntimeError.
_SIGNS = ("DefaultCPUAllocator", " out of memory", "Invalid buffer size", "PT_DEVMEM Allocation failed")


def allocate(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function whose device has been translated."""
    try:
        return function(*args, **kwargs)
    except RuntimeError as error:
        raise_if_out_of_memory(error)
        raise


def raise_if_out_of_memory(error: RuntimeError) -> None:
    if type(error) is RuntimeError and any(sign in str(error) for sign in _SIGNS):
        raise torch.OutOfMemoryError(in_cudas_words(str(error))) from None


def in_cudas_words(text: str) -> str:
    return text if CUDAS_WORDS in text else f"{CUDAS_WORDS}. On {targets.detected().type}, which stands in: {text}"
