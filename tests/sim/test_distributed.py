"""The vendor's collectives, and what torch builds on them."""

import copy
import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

pytestmark = [pytest.mark.targets("npu", shim=False), pytest.mark.two_ranks]
DEVICE = torch.accelerator.current_accelerator().type
BACKEND = dist.Backend.default_device_backend_map[DEVICE]
RANK = int(os.environ.get("RANK", 0))  # the process that only collects these tests has none


@pytest.fixture(autouse=True)
def process_group(shared_path):
    torch.accelerator.set_device_index(RANK)
    store = dist.FileStore(str(shared_path / "store"), 2)
    dist.init_process_group(BACKEND, store=store, rank=RANK, world_size=2, timeout=timedelta(seconds=120))
    yield
    dist.barrier()
    dist.destroy_process_group()


def mine():
    return torch.full((2,), RANK + 1.0, device=DEVICE)


def test_reductions():
    total, mean, sent = mine(), mine(), mine()
    dist.all_reduce(total)
    dist.all_reduce(mean, dist.ReduceOp.AVG, async_op=True).wait()
    dist.broadcast(sent, 1)
    dist.barrier()
    assert (total[0], mean[0], sent[0]) == (3, 1.5, 2)


def test_gather_and_scatter():
    parts, whole, share = [mine(), mine()], torch.empty(4, device=DEVICE), mine()
    dist.all_gather(parts, mine())
    dist.all_gather_into_tensor(whole, mine())
    dist.reduce_scatter_tensor(share, whole)
    assert torch.cat(parts).tolist() == whole.tolist() == [1, 1, 2, 2] and share.equal(2 * mine())


def test_single_buffers_may_have_any_shape():
    whole, share = torch.empty(1, 4, device=DEVICE), torch.empty(2, 1, device=DEVICE)
    dist.all_gather_into_tensor(whole, mine())
    dist.reduce_scatter_tensor(share, whole)
    assert whole.tolist() == [[1, 1, 2, 2]] and share.flatten().equal(2 * mine())


def test_point_to_point():
    theirs = mine()
    exchange = [dist.P2POp(dist.isend, mine(), 1 - RANK), dist.P2POp(dist.irecv, theirs, 1 - RANK)]
    for work in dist.batch_isend_irecv(exchange):
        work.wait()
    assert theirs[0] == 2 - RANK


def test_objects():
    gathered, sent = [None, None], [str(RANK)]
    dist.all_gather_object(gathered, {"rank": RANK})
    dist.broadcast_object_list(sent, 1)
    assert gathered == [{"rank": 0}, {"rank": 1}] and sent == ["1"]


def test_each_backend_takes_only_its_own_tensors(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with pytest.raises(RuntimeError, match="cpu"):
        dist.all_reduce(torch.ones(1))
    gloo, both = dist.new_group(backend="gloo"), dist.new_group(backend=f"cpu:gloo,{DEVICE}:{BACKEND}")
    with pytest.raises(RuntimeError, match=DEVICE):
        dist.all_reduce(mine(), group=gloo)
    for x in (mine(), mine().cpu()):
        dist.all_reduce(x, group=both)
        assert x[0] == 3


def test_named_interface_is_used(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "absent0")
    with pytest.raises(RuntimeError, match="absent0"):
        dist.new_group()


@pytest.mark.parametrize("find_unused", [False, True])
def test_ddp(find_unused):
    layer = nn.Linear(2, 1).to(DEVICE)
    model = nn.parallel.DistributedDataParallel(layer, device_ids=[RANK], find_unused_parameters=find_unused)
    for _ in range(3):  # buckets are rebuilt after the first step
        model.zero_grad()
        model(mine()[None]).sum().backward()
        assert layer.weight.grad.tolist() == [[1.5, 1.5]]


def test_fully_shard():
    model = fully_shard(nn.Linear(2, 2).to(DEVICE))
    model(mine()[None]).sum().backward()
    assert model.weight.grad.full_tensor().tolist() == [[1.5, 1.5]] * 2


@pytest.mark.parametrize("first_share", [3, 2, 0], ids=["even", "uneven", "one rank empty"])
@pytest.mark.parametrize(
    ("reference", "shape", "dtype"),
    [
        (nn.BatchNorm2d(3), (6, 3, 4, 2), torch.float32),
        (nn.BatchNorm2d(3, momentum=0.3), (6, 3, 4, 2), torch.float16),
        (nn.BatchNorm1d(3, affine=False, track_running_stats=False), (6, 3), torch.float32),
    ],
    ids=["float32", "float16", "bare"],
)
def test_sync_batch_norm_equals_batch_norm_on_the_whole_batch(reference, shape, dtype, first_share):
    if first_share == 0 and dtype == torch.float16:
        pytest.skip("torch itself sends an empty rank's statistics in the wrong dtype")
    torch.manual_seed(0)
    reference = copy.deepcopy(reference)
    for parameter in reference.parameters():
        nn.init.normal_(parameter)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(reference)).to(DEVICE)
    whole, upstream = (torch.randn(shape, dtype=dtype) * 2 + 1).requires_grad_(), torch.randn(shape, dtype=dtype)
    rows = slice(first_share, None) if RANK else slice(first_share)
    share = whole[rows].detach().to(DEVICE).requires_grad_()

    expected, out = reference(whole), synced(share)
    expected.backward(upstream)
    out.backward(upstream[rows].to(DEVICE))

    tolerance = {"check_device": False, "atol": 1e-2 if dtype == torch.float16 else 1e-5, "rtol": 1e-5}
    assert_close(out, expected[rows], **tolerance)
    if len(share):
        assert_close(share.grad, whole.grad[rows], **tolerance)
    assert_close(list(synced.buffers()), list(reference.buffers()), **tolerance)
    for ours, theirs in zip(synced.parameters(), reference.parameters(), strict=True):
        gradient = torch.zeros_like(ours) if ours.grad is None else ours.grad
        dist.all_reduce(gradient)
        assert_close(gradient, theirs.grad, **tolerance)
