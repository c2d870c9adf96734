"""Intel GPUs."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from ..targets.target import Target
from ..targets.vendor import HOST_STATS, RARE, SYNC_DEBUG, Vendor, names


class Xpu(Target):
    """Intel GPUs, whose properties go by other names and of which only some have float64."""

    def properties(self, card: int) -> dict[str, Any]:
        found = super().properties(card)
        renamed = {"multi_processor_count": "max_compute_units", "is_integrated": "is_integrated_gpu"}
        return found | {cuda_name: found[name] for cuda_name, name in renamed.items() if name in found}

    @cached_property
    def has_float64(self) -> bool:
        return all(self.module.get_device_properties(card).has_fp64 for card in range(self.count()))


VENDOR = Vendor(
    "xpu",
    "Intel GPU",
    backend="xccl",
    visible_variables=("ZE_AFFINITY_MASK",),
    graph_class="XPUGraph",
    handle_names=("sycl_queue", "sycl_event"),
    profiler_activity="XPU",
    adapter=Xpu,
    lacks=HOST_STATS
    | RARE
    | SYNC_DEBUG
    | names(
        "ExternalStream caching_allocator_alloc caching_allocator_delete "
        "default_stream get_allocator_backend ipc_collect memory_summary"
    ),
)
