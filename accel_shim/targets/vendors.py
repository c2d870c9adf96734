"""The vendor table. A new vendor is one row, plus an adapter if its device module departs from torch.cuda's contract.

The rows come from reading each vendor's source. At run time the live device module is asked, not the row.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .. import extensions
from .adapters import Gaudi, Host, Metal, Xpu
from .target import Target


@dataclass(frozen=True)
class Vendor:
    type: str  # torch's device type
    title: str
    plugin: str | None = None  # the package whose import registers the device
    backend: str | None = None  # its own collectives
    collectives_average: bool = True  # whether they have ReduceOp.AVG
    visible_variables: tuple[str, ...] = ()  # its CUDA_VISIBLE_DEVICES; the first is the one that we set
    cards_must_ascend: bool = False
    allocator_variable: str | None = None  # only where it is read late enough for us to set it
    counting_is_fork_safe: bool = False
    float64: bool | None = None  # None: ask the card
    pins_memory: bool = True
    graph_class: str | None = None
    marker_module: str | None = None  # its nvtx
    profiler_activity: str = "PrivateUse1"
    adapter: Callable[[Vendor, str], Target] = Target
    # Which of torch.cuda's names its device module has: all but `lacks`, or else only `offers`.
    lacks: frozenset[str] = frozenset()
    offers: frozenset[str] | None = None

    def has(self, name: str | None) -> bool:
        return name is not None and name not in self.lacks and (self.offers is None or name in self.offers)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SENSORS = "clock_rate power_draw temperature "
_HOST_STATS = (
    "host_memory_stats host_memory_stats_as_nested_dict reset_accumulated_host_memory_stats "
    "reset_peak_host_memory_stats "
)
_RARE = "caching_allocator_disabled caching_allocator_enable list_gpu_processes "
_SYNC_DEBUG = "get_sync_debug_mode set_sync_debug_mode "

CUDA = Vendor("cuda", "NVIDIA CUDA or AMD ROCm", backend="nccl", counting_is_fork_safe=True, float64=True)
CPU = Vendor(
    "cpu",
    "CPU",
    counting_is_fork_safe=True,
    float64=True,
    pins_memory=False,
    profiler_activity="CPU",
    adapter=Host,
    offers=frozenset(),  # torch.cpu's look-alikes keep none of CUDA's contracts
)

# In order of preference.
ACCELERATORS = [
    Vendor(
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
        lacks=_names(_SENSORS + _RARE + "device_memory_used memory_usage get_stream_from_external is_tf32_supported"),
    ),
    Vendor(
        "musa",
        "Moore Threads",
        plugin="torch_musa",
        backend="mccl",
        visible_variables=("MUSA_VISIBLE_DEVICES",),
        float64=True,
        graph_class="MUSAGraph",
        lacks=_names(
            _SENSORS + _HOST_STATS + _RARE + _SYNC_DEBUG + "caching_allocator_alloc caching_allocator_delete init "
            "device_memory_used get_per_process_memory_fraction get_stream_from_external memory_usage utilization"
        ),
    ),
    Vendor(
        "mlu",
        "Cambricon",
        plugin="torch_mlu",
        backend="cncl",
        visible_variables=("MLU_VISIBLE_DEVICES", "CN_VISIBLE_DEVICES"),
        counting_is_fork_safe=True,
        float64=True,
        graph_class="MLUGraph",
        marker_module="cnpx",
        lacks=_names(
            _SENSORS + _HOST_STATS + _RARE + _SYNC_DEBUG + "MemPool use_mem_pool device_memory_used memory_usage "
            "get_allocator_backend get_per_process_memory_fraction get_stream_from_external is_tf32_supported "
            "utilization"
        ),
    ),
    Vendor(
        "hpu",
        "Intel Gaudi",
        plugin="habana_frameworks.torch",
        backend="hccl",
        collectives_average=False,
        visible_variables=("HABANA_VISIBLE_MODULES",),
        float64=True,
        graph_class="HPUGraph",
        profiler_activity="HPU",
        adapter=Gaudi,
        lacks=_names(
            _SENSORS + _HOST_STATS + _RARE + "ExternalStream MemPool use_mem_pool caching_allocator_alloc "
            "caching_allocator_delete device_memory_used empty_cache get_allocator_backend graph_pool_handle "
            "get_per_process_memory_fraction set_per_process_memory_fraction get_stream_from_external ipc_collect "
            "is_tf32_supported memory_snapshot default_generators"
        ),
    ),
    Vendor("sdaa", "Tecorigin", plugin="torch_sdaa", backend="tccl", visible_variables=("SDAA_VISIBLE_DEVICES",)),
    Vendor(
        "xpu",
        "Intel GPU",
        backend="xccl",
        visible_variables=("ZE_AFFINITY_MASK",),
        graph_class="XPUGraph",
        profiler_activity="XPU",
        adapter=Xpu,
        lacks=_names(
            _HOST_STATS + _RARE + _SYNC_DEBUG + "ExternalStream caching_allocator_alloc caching_allocator_delete "
            "default_stream get_allocator_backend ipc_collect memory_summary"
        ),
    ),
    Vendor(
        "mps",
        "Apple silicon",
        float64=False,
        pins_memory=False,
        profiler_activity="CPU",
        adapter=Metal,
        offers=_names(
            "device_count empty_cache get_rng_state set_rng_state manual_seed seed set_per_process_memory_fraction "
            "synchronize"
        ),
    ),
]


def accelerators() -> list[Vendor]:
    """In order of preference. A row that was added from outside comes first, and replaces ours of its type."""
    added = {fields["type"]: Vendor(**fields) for fields in extensions.added_vendors()}
    return [*added.values(), *(vendor for vendor in ACCELERATORS if vendor.type not in added)]


def is_accelerator(device_type: str) -> bool:
    """Whether a file may name this type for a card, even where no such device is registered."""
    return device_type in ("cuda", "privateuseone", "xla", "mtia", *(vendor.type for vendor in accelerators()))


def row(device_type: str) -> Vendor:
    """The row for a device type. One that is not in the table is served through its device module alone."""
    known = {vendor.type: vendor for vendor in (CUDA, CPU, *accelerators())}
    return known.get(device_type) or Vendor(device_type, f"{device_type} accelerator", offers=frozenset())
