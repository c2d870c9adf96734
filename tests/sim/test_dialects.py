"""Where the vendors differ from one another. Each expectation was read from that vendor's source."""

import importlib
import inspect

import pytest
import torch
import torch.distributed as dist

pytestmark = pytest.mark.targets("npu", "musa", "mlu", "minimal:2", shim=False)
DEVICE = torch.accelerator.current_accelerator().type
vendor = torch.get_device_module(DEVICE)
full_vendor = pytest.mark.skipif(DEVICE == "toy", reason="the minimal vendor has none of this")

SCALING = "init_scale= growth_factor= backoff_factor= growth_interval="
# A trailing "=" marks a parameter that has a default.
SIGNATURES = {
    "npu": {
        "get_device_name": "device_name=",
        "get_device_properties": "device_name=",
        "can_device_access_peer": "device_id peer_device_id",
        "StreamContext": "stream_ctx",
        "is_bf16_supported": "including_emulation=",
        "amp.GradScaler": f"{SCALING} dynamic= enabled=",
    },
    "musa": {
        "get_device_name": "device=",
        "get_device_properties": "device",
        "can_device_access_peer": "device peer_device",
        "StreamContext": "stream",
        "is_bf16_supported": "including_emulation=",
        "amp.GradScaler": f"{SCALING} enabled=",
    },
    "mlu": {"get_device_properties": "device", "is_bf16_supported": "", "amp.GradScaler": f"{SCALING} enabled="},
    "toy": {"synchronize": ""},
}
MISSING = {
    "npu": "OutOfMemoryError get_arch_list is_tf32_supported",
    "musa": "init random streams utilization memory_cached is_autocast_enabled",
    "mlu": "get_arch_list utilization is_tf32_supported get_allocator_backend",
    "toy": "Stream Event current_stream set_device amp memory random FloatTensor empty_cache memory_allocated "
    "mem_get_info get_device_name get_device_properties manual_seed default_generators",
}


@pytest.mark.parametrize(("name", "expected"), SIGNATURES[DEVICE].items())
def test_signature(name, expected):
    submodule, _, name = name.rpartition(".")
    owner = importlib.import_module(f"torch.{DEVICE}.{submodule}") if submodule else vendor
    parameters = inspect.signature(getattr(owner, name)).parameters.values()
    assert [p.name + "=" * (p.default is not p.empty) for p in parameters] == expected.split()


def test_missing_names():
    assert [name for name in [*MISSING[DEVICE].split(), "nvtx", "nccl", "CUDAGraph"] if hasattr(vendor, name)] == []


def test_collective_backend():
    expected = {"npu": "hccl", "musa": "mccl", "mlu": "cncl", "toy": None}[DEVICE]
    assert dist.Backend.default_device_backend_map.get(DEVICE) == expected


@full_vendor
def test_properties():
    properties = vendor.get_device_properties(1)
    assert properties.name == vendor.get_device_name(1) and "simulated" in properties.name
    assert properties.total_memory == 2 << 30
    assert (properties.major, properties.minor) == {"npu": (None, None), "musa": (2, 2), "mlu": (5, 0)}[DEVICE]
    with pytest.raises(AttributeError):
        properties.major = 8
    with pytest.raises(AssertionError, match="Invalid device id"):
        vendor.get_device_properties(2)


@full_vendor
def test_capability(monkeypatch):
    if DEVICE == "npu":
        with pytest.warns(UserWarning, match="no compute capability"):
            assert vendor.get_device_capability() is None
    monkeypatch.setenv("TORCH_NPU_DEVICE_CAPABILITY", "8.6")
    assert vendor.get_device_capability() == {"npu": (8, 6), "musa": (2, 2), "mlu": (5, 0)}[DEVICE]


@full_vendor
def test_only_mlu_wants_an_index_for_free_memory():
    assert vendor.mem_get_info() == vendor.mem_get_info(f"{DEVICE}:0")
    if DEVICE == "mlu":
        with pytest.raises(ValueError, match="specified index"):
            vendor.mem_get_info(torch.device(DEVICE))
    else:
        assert vendor.mem_get_info(torch.device(DEVICE)) == vendor.mem_get_info()


@full_vendor
def test_fifth_argument_of_the_scaler():
    assert vendor.amp.GradScaler(4.0, 2.0, 0.5, 100, False).is_enabled() == (DEVICE == "npu")


@pytest.mark.skipif(DEVICE not in ("npu", "mlu"), reason="this vendor has no analogue of nvtx")
def test_markers_reach_the_profiler():
    markers = vendor.mstx if DEVICE == "npu" else vendor.cnpx
    with torch.autograd.profiler.profile() as profiler:
        assert markers.range_push("pushed") == 0
        with (markers.annotate if DEVICE == "npu" else markers.range)("block"):
            markers.mark("point")
        assert (markers.range_pop(), markers.range_pop()) == (0, -1)
    parents = {event.name: getattr(event.cpu_parent, "name", None) for event in profiler.function_events}
    assert parents == {"pushed": None, "block": "pushed", "point": "block"}


@full_vendor
def test_legacy_types():
    assert isinstance(torch.ones(2).type(vendor.HalfTensor), vendor.HalfTensor)
    assert not isinstance(torch.ones(2), vendor.FloatTensor)
    assert vendor.LongTensor([3]).equal(torch.tensor([3], device=DEVICE))


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.empty(1, dtype=torch.float64, device=DEVICE),
        lambda: torch.arange(3, dtype=torch.float64, device=DEVICE),
        lambda: torch.ones(1, dtype=torch.float64).to(DEVICE),
        lambda: torch.ones(1, dtype=torch.complex128, device=DEVICE),
        lambda: torch.ones(2, device=DEVICE).sum(dtype=torch.float64),
        lambda: torch.ones(2, device=DEVICE).cumsum(0, dtype=torch.float64),
    ],
)
def test_only_the_minimal_vendor_lacks_float64(make):
    if DEVICE == "toy":
        with pytest.raises(TypeError, match="doesn't support float64"):
            make()
    else:
        assert make().real.dtype == torch.float64


def test_a_cast_to_float64():
    x = torch.ones(1, device=DEVICE)
    if DEVICE == "toy":
        with pytest.raises(TypeError, match="doesn't support float64"):
            x.double()
    else:
        assert x.double().dtype == (torch.float32 if DEVICE == "npu" else torch.float64)  # as on torch_npu


def test_float64_may_be_converted_on_the_way():
    x = torch.tensor([0.5], dtype=torch.float64).to(DEVICE, torch.float32) * 2.5
    assert x.to("cpu", torch.float64).tolist() == [1.25]
