"""Cambricon, through torch_mlu."""

from __future__ import annotations

from ..targets.vendor import HOST_STATS, RARE, SENSORS, SYNC_DEBUG, Vendor, names

VENDOR = Vendor(
    "mlu",
    "Cambricon",
    plugin="torch_mlu",
    backend="cncl",
    visible_variables=("MLU_VISIBLE_DEVICES", "CN_VISIBLE_DEVICES"),
    counting_is_fork_safe=True,
    float64=True,
    holds_float64_as_float32=True,
    graph_class="MLUGraph",
    marker_module="cnpx",
    lacks=SENSORS
    | HOST_STATS
    | RARE
    | SYNC_DEBUG
    | names(
        "MemPool use_mem_pool device_memory_used memory_usage "
        "get_allocator_backend get_per_process_memory_fraction get_stream_from_external is_tf32_supported "
        "utilization"
    ),
)
