"""Huawei Ascend, through torch_npu."""

from __future__ import annotations

from ..targets.vendor import RARE, SENSORS, Vendor, names

VENDOR = Vendor(
    "npu",
    "Huawei Ascend",
    plugin="torch_npu",
    backend="hccl",
    visible_variables=("ASCEND_RT_VISIBLE_DEVICES",),
    cards_must_ascend=True,
    allocator_variable="PYTORCH_NPU_ALLOC_CONF",
    counting_is_fork_safe=True,
    float64=True,  # accepted, though the plugin holds it as float32, as do mlu and hpu
    graph_class="NPUGraph",
    marker_module="mstx",
    lacks=SENSORS | RARE | names("device_memory_used memory_usage get_stream_from_external is_tf32_supported"),
)
