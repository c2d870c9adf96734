"""Memory statistics and limits. Nothing is cached, so reserved equals allocated."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch

from .runtime import DEVICE_TYPE, existing_index, index_of, native


def empty_cache() -> None:
    """There is no cache."""


def get_allocator_backend() -> str:
    return "native"


def memory_stats_as_nested_dict(device: Any = None) -> dict[str, Any]:
    return torch._C._accelerator_getDeviceStats(index_of(device))


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, int]]:
    for key, child in tree.items():
        if isinstance(child, dict):
            yield from _leaves(child, f"{prefix}{key}.")
        else:
            yield prefix + key, child


def memory_stats(device: Any = None) -> dict[str, int]:
    return OrderedDict(sorted(_leaves(memory_stats_as_nested_dict(device))))


def memory_allocated(device: Any = None) -> int:
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: Any = None) -> int:
    return memory_stats(device)["allocated_bytes.all.peak"]


def memory_reserved(device: Any = None) -> int:
    return memory_stats(device)["reserved_bytes.all.current"]


def max_memory_reserved(device: Any = None) -> int:
    return memory_stats(device)["reserved_bytes.all.peak"]


def reset_peak_memory_stats(device: Any = None) -> None:
    torch._C._accelerator_resetPeakStats(index_of(device))


def reset_accumulated_memory_stats(device: Any = None) -> None:
    torch._C._accelerator_resetAccumulatedStats(index_of(device))


memory_cached = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    index = existing_index(device)
    return f"{DEVICE_TYPE}:{index} allocated {memory_allocated(index)} B, peak {max_memory_allocated(index)} B\n"


def mem_get_info(device: Any = None) -> tuple[int, int]:
    native.start()
    return torch._C._accelerator_getMemoryInfo(existing_index(device))


def get_per_process_memory_fraction(device: Any = None) -> float:
    return native.fraction(existing_index(device))


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    native.set_fraction(existing_index(device), fraction)
