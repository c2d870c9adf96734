"""What holds on every profile that is a plugin."""

import importlib.util
import io
import multiprocessing
import os

import pytest
import torch
import torch.nn.functional as F
from support.processes import python
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.targets("npu", "musa", "mlu", "minimal:2", shim=False)
DEVICE = torch.accelerator.current_accelerator().type
FIRST, SECOND = f"{DEVICE}:0", f"{DEVICE}:1"
vendor = torch.get_device_module(DEVICE)

VISIBILITY = {"npu": "ASCEND_RT_VISIBLE_DEVICES", "musa": "MUSA_VISIBLE_DEVICES", "mlu": "MLU_VISIBLE_DEVICES"}


def in_a_new_process(code, **options):
    machine = "minimal:2" if DEVICE == "toy" else DEVICE
    return python(code, machine=machine, ACCEL_SHIM=0, preloaded="torch", **options)


def test_visibility_is_read_until_the_driver_starts():
    counts = {"1": 1, "0,1": 2, "1,0": 0 if DEVICE == "npu" else 2, "0,0": 0, "0,7": 1, "0, 1": 1, "": 0, "-1": 0}
    code = f"""
        import os, torch
        vendor, variable = torch.{DEVICE}, {VISIBILITY.get(DEVICE, "NONE")!r}
        assert vendor.device_count() == 2
        for ids, count in {counts if DEVICE in VISIBILITY else {}}.items():
            os.environ[variable] = ids
            assert (vendor.device_count(), vendor.is_available()) == (count, count > 0), ids
            del os.environ[variable]
        torch.manual_seed(0)
        assert not vendor.is_initialized()
        torch.ones(1, device="{DEVICE}")
        os.environ[variable] = "1"
        assert vendor.is_initialized() and vendor.device_count() == torch.accelerator.device_count() == 2
    """
    in_a_new_process(code, CUDA_VISIBLE_DEVICES="")


def test_only_this_vendor_is_installed():
    found = {name for name in ("npu", "musa", "mlu", "toy") if importlib.util.find_spec(f"torch_{name}")}
    assert found == {DEVICE} and vendor.simulated is True


def test_knows_nothing_of_cuda():
    x = torch.ones(1, device=DEVICE)
    assert not torch.cuda.is_available() and not x.is_cuda
    for call in (lambda: torch.ones(1, device="cuda"), x.cuda, lambda: torch.Generator("cuda")):
        with pytest.raises((AssertionError, RuntimeError), match=r"CUDA|NVIDIA"):
            call()
    for function in (vendor.device, vendor.get_rng_state):
        with pytest.raises(ValueError, match=f"Expected a {DEVICE} device"):
            function("cuda:0")


def test_placement():
    assert str(getattr(torch.ones(2), DEVICE)().device) == FIRST and str(torch.ones(2).to(1).device) == SECOND
    with vendor.device(1):
        assert str(torch.tensor([1], device=DEVICE).device) == SECOND
        assert torch.accelerator.current_device_index() == 1
    assert vendor.current_device() == 0
    x = torch.arange(6.0, device=SECOND)
    assert {str(t.device) for t in (x + 1, x.sum(), x[1:], x.nonzero(), x.untyped_storage())} == {SECOND}
    assert SECOND in repr(x / 3)
    with pytest.raises(RuntimeError, match="invalid device"):
        torch.ones(1, device=f"{DEVICE}:2")
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()


def test_views_and_resizing():
    x = torch.arange(6.0, device=SECOND)
    x.view(2, 3).t()[0].zero_()
    assert x.tolist() == [0, 1, 2, 0, 4, 5]
    assert x.clone().resize_(100)[:6].equal(x) and torch.add(x, 1, out=x.new_empty(0)).shape == (6,)
    assert torch.tensor([1j], device=DEVICE).conj().resolve_conj().item() == -1j


@pytest.mark.parametrize("elsewhere", [SECOND, "cpu"])
@pytest.mark.parametrize(
    "op", [torch.add, torch.mm, F.linear, torch.equal, torch.Tensor.mul_, lambda a, b: torch.cat([a, b])]
)
def test_mixed_devices_are_refused(op, elsewhere):
    here, there = torch.ones(2, 2, device=FIRST), torch.ones(2, 2, device=elsewhere)
    for arguments in ((here, there), (there, here)):
        with pytest.raises(RuntimeError, match="device"):
            op(*arguments)


def test_scalars_and_indices_may_come_from_the_host():
    x = torch.ones(2, 2, device=SECOND)
    assert (x * torch.tensor(2.0)).sum() == 8 and (torch.tensor(2.0) * x).device == x.device
    x[torch.tensor([0])] = 5
    assert x[torch.ones(2, 2, dtype=torch.bool)].tolist() == [5, 5, 1, 1]
    with pytest.raises(RuntimeError, match="device"):
        F.embedding(torch.tensor([0]), x)
    with pytest.raises(RuntimeError, match="device"):
        torch.ones(2)[torch.tensor([0], device=DEVICE)]


def test_moving_a_module_keeps_its_parameters():
    tied = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = tied[1].weight = tied[0].weight
    for device in (FIRST, SECOND, "cpu"):
        tied.to(device)
        assert tied[0].weight is weight is tied[1].weight and str(weight.device) == device
    assert getattr(nn.LazyLinear(2), DEVICE)()(torch.ones(3, device=DEVICE)).shape == (2,)


def test_gradients_cross_devices():
    weight = torch.ones(2, requires_grad=True)
    (weight.to(FIRST).mul(2).to(SECOND) * 3).sum().backward()
    assert weight.grad.tolist() == [6, 6]


def test_training_from_a_pinning_loader():
    weight = torch.ones(2, device=DEVICE, requires_grad=True)
    optimizer = torch.optim.AdamW([weight], lr=0.5, weight_decay=0)
    for batch in torch.utils.data.DataLoader(torch.ones(1, 2), pin_memory=True):
        assert batch.is_pinned()
        (batch.to(DEVICE, non_blocking=True) @ weight).sum().backward()
        optimizer.step()
    assert weight.tolist() == pytest.approx([0.5, 0.5], abs=1e-4)


def test_each_card_has_its_own_generator():
    def draw(device):
        normal, dropped = torch.randn(4, device=device), F.dropout(torch.ones(64, device=device))
        return [*normal.tolist(), *dropped.tolist(), *torch.randperm(9, device=device).tolist()]

    torch.manual_seed(7)
    host_state, state = torch.get_rng_state(), vendor.get_rng_state(1)
    first = draw(FIRST)
    assert torch.get_rng_state().equal(host_state) and vendor.get_rng_state(1).equal(state)
    assert draw(SECOND) == first and draw(SECOND) != first and draw("cpu") != first
    vendor.set_rng_state(state, 1)
    assert draw(SECOND) == first

    generator = torch.Generator(DEVICE).manual_seed(7)
    assert torch.randn(4, device=DEVICE, generator=generator).tolist() == first[:4]
    for device, wrong in ((DEVICE, torch.Generator()), ("cpu", generator)):
        with pytest.raises(RuntimeError, match="generator"):
            torch.randn(1, device=device, generator=wrong)


def test_checkpointing_replays_dropout():
    x = torch.ones(64, device=DEVICE, requires_grad=True)
    y = checkpoint(F.dropout, x, use_reentrant=True)
    y.sum().backward()
    assert x.grad.equal(y)


def test_autocast():
    with torch.autocast(DEVICE, torch.bfloat16):
        out = nn.Linear(4, 4).to(DEVICE)(torch.randn(2, 4, device=DEVICE))
        assert (out.dtype, out.softmax(-1).dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize(
    ("map_location", "expected"), [(None, SECOND), ("cpu", "cpu"), (FIRST, FIRST), ({SECOND: FIRST}, FIRST)]
)
def test_save_and_load(map_location, expected):
    x, file = torch.arange(6.0, device=SECOND), io.BytesIO()
    torch.save({"x": x, "view": x[2:]}, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=map_location)
    assert str(loaded["x"].device) == expected and loaded["view"].tolist() == [2, 3, 4, 5]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_cannot_use_a_started_driver():
    def child():
        with pytest.raises(RuntimeError, match="forked subprocess"):
            torch.ones(1, device=DEVICE)
        os._exit(42)

    torch.ones(1, device=DEVICE)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 42
