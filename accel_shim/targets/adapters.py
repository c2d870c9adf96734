"""Targets whose device module departs from torch.cuda's contract."""

from __future__ import annotations

import os
import platform
import re
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from . import visibility
from .target import Target


def _as_stats(allocated: int, allocated_peak: int, reserved: int, reserved_peak: int) -> dict[str, Any]:
    return {
        "active_bytes.all.current": allocated,
        "active_bytes.all.peak": allocated_peak,
        "allocated_bytes.all.current": allocated,
        "allocated_bytes.all.peak": allocated_peak,
        "reserved_bytes.all.current": reserved,
        "reserved_bytes.all.peak": reserved_peak,
    }


def host_memory() -> tuple[int, int]:
    """Free and total bytes."""
    import psutil

    memory = psutil.virtual_memory()
    return memory.available, memory.total


class Host(Target):
    """The CPU. Every card is the host, and its memory figures are those of this process."""

    has_bfloat16 = True
    _sampled_peak = 0

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._selected = threading.local()

    def probe(self) -> int:
        return 1

    def count(self) -> int:
        listed = visibility.cuda_cards()
        ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
        return len(listed) if listed is not None else int(ranks) if ranks.isdigit() else 1

    def exists(self, card: int) -> bool:
        return self.is_visible()

    def device(self, card: int | None) -> torch.device:
        return torch.device("cpu")

    def current(self) -> int:
        return getattr(self._selected, "card", 0)

    def select(self, card: int) -> None:
        self._selected.card = card

    def synchronize(self, card: int) -> None:
        """The host's work is done when the call that asked for it returns."""

    def utilization(self, card: int) -> int:
        import psutil

        return round(psutil.cpu_percent(interval=0.02))

    def name(self, card: int) -> str:
        model = _proc_field("/proc/cpuinfo", "model name")
        return model or platform.processor() or platform.machine()

    def properties(self, card: int) -> dict[str, Any]:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return {"multi_processor_count": cores, "is_integrated": 1}

    def memory_info(self, card: int) -> tuple[int, int]:
        return host_memory()

    def memory_stats(self, card: int) -> dict[str, Any]:
        import psutil

        resident = psutil.Process().memory_info().rss
        self._sampled_peak = max(self._sampled_peak, resident)
        high_water = _proc_field("/proc/self/status", "VmHWM") if self.peak_is_exact() else None
        peak = max(self._sampled_peak, int(high_water.split()[0]) * 1024 if high_water else 0)
        return _as_stats(resident, peak, resident, peak)

    def peak_is_exact(self) -> bool:
        return os.access("/proc/self/clear_refs", os.W_OK)

    def reset_peak(self, card: int) -> None:
        self._sampled_peak = 0
        if self.peak_is_exact():
            Path("/proc/self/clear_refs").write_text("5")  # Linux: restart the resident set's high-water mark

    def rng_state(self, card: int) -> torch.Tensor:
        return torch.default_generator.get_state()

    def set_rng_state(self, state: torch.Tensor, card: int) -> None:
        torch.default_generator.set_state(state)

    def manual_seed(self, seed: int, every_card: bool) -> None:
        torch.default_generator.manual_seed(seed)

    def generator(self, card: int) -> torch.Generator:
        return torch.default_generator

    def default_generators(self) -> tuple[torch.Generator, ...]:
        return (torch.default_generator,) * self.count()


def _proc_field(file: str, field: str) -> str | None:
    with suppress(OSError):
        if match := re.search(rf"^{field}\s*:\s*(.+)$", Path(file).read_text(), re.MULTILINE):
            return match[1]
    return None


class Metal(Target):
    """Apple's MPS: one card, which shares the host's memory and keeps no peak."""

    # Newer torch has these, but its streams cannot wait for one another.
    look_alikes = frozenset({"Stream", "stream", "current_stream", "default_stream", "set_stream"})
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
        return _as_stats(allocated, peaks[0], reserved, peaks[1])

    def peak_is_exact(self) -> bool:
        return False

    def reset_peak(self, card: int) -> None:
        self._sampled_peaks = (0, 0)


class Xpu(Target):
    """Intel GPUs, whose properties go by other names and of which only some have float64."""

    def properties(self, card: int) -> dict[str, Any]:
        found = super().properties(card)
        renamed = {"multi_processor_count": "max_compute_units", "is_integrated": "is_integrated_gpu"}
        return found | {cuda_name: found[name] for cuda_name, name in renamed.items() if name in found}

    @cached_property
    def has_float64(self) -> bool:
        return all(self.module.get_device_properties(card).has_fp64 for card in range(self.count()))


class Gaudi(Target):
    """Intel Gaudi: a process owns one card, and its tensors are on hpu:0 whichever card that is."""

    cards_are_fixed = False
    look_alikes = frozenset({"memory_usage"})  # the plugin's is in bytes, and CUDA's is a percentage
    _card: int | None = None

    def current(self) -> int:
        # The plugin picks the card from LOCAL_RANK when it is imported.
        return int(os.environ.get("LOCAL_RANK", "0")) if self._card is None else self._card

    def select(self, card: int) -> None:
        if self._card is None or card not in (0, self._card):  # 0 is what the chosen card's tensors call it
            self.module.set_device(card)
            self._card = card

    def device(self, card: int | None) -> torch.device:
        if card not in (None, 0, self.current()):
            raise self.lacks(
                f"device({card})", "A Gaudi process can use one card only: start one process for each, with torchrun."
            )
        return torch.device("hpu" if card is None else "hpu:0")

    def properties(self, card: int) -> dict[str, Any]:
        return {}  # the plugin's are one string

    def memory_info(self, card: int) -> tuple[int, int]:
        return super().memory_info(self.device(card).index)

    def memory_stats(self, card: int) -> dict[str, Any]:
        # The plugin calls its whole pool reserved, yet counts the unused part as free. CUDA never counts a byte twice.
        stats = super().memory_stats(self.device(card).index)
        in_use, peak = stats.get("InUse", 0), stats.get("MaxInUse", 0)
        return _as_stats(in_use, peak, in_use, peak)

    def reset_peak(self, card: int) -> None:
        super().reset_peak(self.device(card).index)
