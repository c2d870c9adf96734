"""Memory, streams and pinning. Needs two cards of 2 GiB."""

import time

import pytest
import torch

pytestmark = pytest.mark.targets("npu", shim=False)
DEVICE = torch.accelerator.current_accelerator().type
vendor = torch.get_device_module(DEVICE)
MIB = 1 << 20


def test_memory_is_charged_to_its_card():
    first, second = vendor.memory_allocated(0), vendor.memory_allocated(1)
    vendor.reset_peak_memory_stats(1)
    x = torch.ones(MIB, device=1).cumsum(0)
    assert (vendor.memory_allocated(0), vendor.memory_allocated(1)) == (first, second + 4 * MIB)
    assert vendor.max_memory_allocated(1) == second + 8 * MIB == torch.accelerator.max_memory_allocated(1)
    assert vendor.mem_get_info(1) == (2048 * MIB - vendor.memory_allocated(1), 2048 * MIB)
    x.untyped_storage().resize_(0)
    assert vendor.memory_allocated(1) == second


def test_out_of_memory():
    with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
        torch.empty(1024 * MIB, device=DEVICE)
    x = torch.ones(MIB, device=DEVICE)
    with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
        x[:, None] * x


def test_memory_fraction(request):
    request.addfinalizer(lambda: vendor.set_per_process_memory_fraction(1.0))
    vendor.set_per_process_memory_fraction(0.01)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(8 * MIB, device=0)
    assert torch.empty(8 * MIB, device=1).numel() == 8 * MIB


def test_default_generators():
    torch.ones(1, device=DEVICE)
    vendor.default_generators[0].manual_seed(5)
    assert vendor.initial_seed() == 5 and len(vendor.default_generators) == 2


def test_streams():
    side = vendor.Stream(1)
    with vendor.stream(side):
        assert vendor.current_stream() == side != vendor.default_stream()
        x = torch.ones(2, device=DEVICE, requires_grad=True)
        x.record_stream(side)
        x.sum().backward()
    vendor.current_stream().wait_stream(side)
    side.wait_event(side.record_event())
    side.synchronize()
    assert x.grad.device == side.device and vendor.current_device() == 0
    assert vendor.current_stream(1) == vendor.default_stream(1)


def test_events_measure_real_time():
    start, end = vendor.Event(enable_timing=True), vendor.Event(enable_timing=True)
    start.record()
    time.sleep(0.02)
    end.record()
    end.synchronize()
    assert end.query() and start.elapsed_time(end) >= 20
    with pytest.raises((RuntimeError, ValueError), match="enable_timing"):
        vendor.current_stream().record_event().elapsed_time(end)


def test_pinning():
    x = torch.ones(4)
    assert not x.is_pinned() and x.pin_memory()[1:].is_pinned() and torch.empty(2, pin_memory=True).is_pinned()
    assert x.pin_memory().to(DEVICE, non_blocking=True).to("cpu", non_blocking=True).equal(x)


@pytest.mark.parametrize("workers", [0, 1])
def test_data_loader_pins(workers):
    batches = torch.utils.data.DataLoader(torch.ones(4, 2), 2, pin_memory=True, num_workers=workers)
    assert [batch.is_pinned() for batch in batches] == [True, True]
