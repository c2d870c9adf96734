"""A library may call apply() with settings of its own, late. What the program has set up stays."""

import pytest
import torch
import torch.distributed as dist
from support.hardware import assert_on_card

import accel_shim

pytestmark = pytest.mark.targets("cpu", "minimal")
CHANGES = [{"truthful": ["some_library"]}, {"strict": True}, {"skip": ["profiling"]}, {"device": "same"}]


@pytest.fixture(params=CHANGES, ids=lambda change: next(iter(change)))
def change(request):
    yield request.param | ({"device": accel_shim.device().type} if "device" in request.param else {})
    accel_shim.revert()


@pytest.mark.filterwarnings("ignore:torch.set_default_tensor_type")
def test_the_default_tensor_type(change):
    torch.set_default_tensor_type("torch.cuda.HalfTensor")
    with accel_shim.apply(**change):
        assert_on_card(torch.ones(1), [1])
        assert torch.ones(1).dtype == torch.half
    assert_on_card(torch.Tensor([2]), [2])
    accel_shim.revert()
    assert (torch.ones(1).device.type, torch.ones(1).dtype) == ("cpu", torch.float32)


def test_process_groups(change, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        accel_shim.apply(**change)
        values = torch.tensor([3.0], device="cuda")
        dist.all_reduce(values, dist.ReduceOp.AVG)  # gloo has none
        assert_on_card(values, [3.0])
        assert dist.get_backend() == "nccl"
    finally:
        dist.destroy_process_group()


def test_the_current_stream_and_an_open_autocast_block(change):
    stream, x = torch.cuda.Stream(), torch.ones(2, 2, device="cuda")
    with torch.cuda.stream(stream), torch.autocast("cuda"):
        accel_shim.apply(**change)
        assert torch.cuda.current_stream() == stream
        assert ((x @ x).dtype, (x @ x).sum().dtype) == (torch.half, torch.float32)
    assert (x @ x).dtype == torch.float32


def test_a_refused_change_changes_nothing():
    torch.cuda.set_stream(stream := torch.cuda.Stream())
    with pytest.raises(accel_shim.SettingError):
        accel_shim.apply("nonsense")
    assert torch.cuda.current_stream() == stream
    accel_shim.revert()
