"""Memory figures for targets whose device module does not give them in CUDA's form."""

from __future__ import annotations

from typing import Any


def cuda_keys() -> list[str]:
    """The keys of torch.cuda.memory_stats()."""
    pooled = ["allocation", "segment", "active", "inactive_split"]
    pooled += [f"{kind}_bytes" for kind in ("allocated", "reserved", "active", "inactive_split", "requested")]
    tallies = [f"{name}.{pool}" for name in pooled for pool in ("all", "small_pool", "large_pool")]
    tallies += ["oversize_allocations", "oversize_segments"]
    counters = ["alloc_retries", "ooms", "sync_all_streams", "device_alloc", "device_free"]
    return [
        *(f"{tally}.{figure}" for tally in tallies for figure in ("current", "peak", "allocated", "freed")),
        *(f"num_{counter}" for counter in counters),
        "max_split_size",
    ]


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
