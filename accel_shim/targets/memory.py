"""Memory figures for targets whose device module does not give them in CUDA's form."""

from __future__ import annotations

from typing import Any


def as_stats(allocated: int, allocated_peak: int, reserved: int, reserved_peak: int) -> dict[str, Any]:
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
