"""Calls that NCCL takes and gloo refuses."""

import pytest
import torch
import torch.distributed as dist
from support.hardware import assert_on_card

pytestmark = [pytest.mark.targets("cpu", "npu", "musa", "minimal"), pytest.mark.two_ranks]


@pytest.fixture(params=["nccl", None, "cpu:gloo,cuda:nccl"], autouse=True)
def group(request, init):
    init(request.param)


def full(shape, value, dtype=torch.float32):
    return torch.full(shape, value, dtype=dtype, device="cuda")


def test_parts_of_different_sizes(rank):
    parts = [full((1, 2), 0), full((3, 2), 0)]
    dist.all_gather(parts, full(parts[rank].shape, rank + 1))
    assert_on_card(torch.cat(parts), [[1, 1]] + [[2, 2]] * 3, rank)
    share = torch.empty_like(parts[rank])
    dist.reduce_scatter(share, parts)
    assert_on_card(share, (parts[rank] * 2).tolist(), rank)
    received = [full((rank + 1,), 0) for _ in range(2)]
    dist.all_to_all(received, [full((1,), rank), full((2,), rank)])
    assert_on_card(torch.cat(received), [0] * (rank + 1) + [1] * (rank + 1), rank)


def test_a_whole_that_is_stacked(rank):
    whole = full((2, 3), 0)
    dist.all_gather_into_tensor(whole, full((3,), rank))
    share = full((3,), 0)
    dist.reduce_scatter_tensor(share, whole)
    assert_on_card(share, [2 * rank] * 3, rank)


def test_a_sum_of_scaled_values(rank):
    halving = dist._make_nccl_premul_sum(0.5)
    dist.all_reduce(values := full((2,), rank + 1), halving)
    assert_on_card(values, [1.5, 1.5], rank)
    dist.reduce(values := full((2,), rank + 1), 1, halving)
    assert values[0] == 1.5 or rank == 0
    dist.reduce_scatter_tensor(share := full((1,), 0), whole := full((2,), rank + 1), halving)
    assert (share.tolist(), whole.tolist()) == ([1.5], [rank + 1] * 2)


@pytest.mark.targets("cpu", "minimal")
def test_float8_is_moved(rank):
    values = full((2,), rank + 1).to(torch.float8_e4m3fn)
    dist.broadcast(values, 1)
    assert_on_card(values.float(), [2, 2], rank)
