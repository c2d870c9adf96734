"""Apple silicon."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import torch

from ..targets.memory import as_stats, host_memory
from ..targets.target import Target
from ..targets.vendor import Vendor, names


class Metal(Target):
    """Apple's MPS: one card, which shares the host's memory and keeps no peak."""

    # Newer torch has these, but its streams cannot wait for one another.
    incompatible = frozenset({"Stream", "stream", "current_stream", "default_stream", "set_stream"})
    _sampled_peaks = (0, 0)

    def name(self, card: int) -> str:
        return getattr(torch.backends.mps, "get_name", lambda: self.vendor.title)()

    def properties(self, card: int) -> dict[str, Any]:
        cores = getattr(torch.backends.mps, "get_core_count", None)
        return {"is_integrated": 1} | ({"multi_processor_count": cores()} if cores else {})

    @cached_property
    def has_bfloat16(self) -> bool:
        return torch.backends.mps.is_macos_or_newer(14, 0)

    def memory_info(self, card: int) -> tuple[int, int]:
        total = self.module.recommended_max_memory()
        return max(0, min(total - self.module.driver_allocated_memory(), host_memory()[0])), total

    def memory_stats(self, card: int) -> dict[str, Any]:
        allocated, reserved = self.module.current_allocated_memory(), self.module.driver_allocated_memory()
        peaks = self._sampled_peaks = max(self._sampled_peaks[0], allocated), max(self._sampled_peaks[1], reserved)
        return as_stats(allocated, peaks[0], reserved, peaks[1])

    def peak_is_exact(self) -> bool:
        return False

    def reset_peak(self, card: int) -> None:
        self._sampled_peaks = (0, 0)


VENDOR = Vendor(
    "mps",
    "Apple silicon",
    float64=False,
    pins_memory=False,
    profiler_activity="CPU",
    adapter=Metal,
    offers=names(
        "device_count empty_cache get_rng_state set_rng_state manual_seed seed set_per_process_memory_fraction "
        "synchronize"
    ),
)
