"""NCCL reduces dtypes that HCCL only moves. Metric loggers add up their counts in float64."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from support.hardware import assert_on_card, float64
from torch.distributed import ReduceOp

pytestmark = [pytest.mark.targets("npu", "real"), pytest.mark.two_ranks, pytest.mark.usefixtures("nccl"), float64]
BIG = 2**40  # float32 loses whatever small number is added to it


def on_card(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, device="cuda")


def test_all_reduce(rank):
    for name, value in {"SUM": BIG + 3, "AVG": BIG / 2 + 1.5, "MIN": 2, "MAX": BIG + 1, "PRODUCT": 2 * BIG + 2}.items():
        total = on_card([BIG + 1, 2][rank])
        dist.all_reduce(total, getattr(ReduceOp, name), async_op=True).wait()
        assert_on_card(total, value, rank)
    assert (functional.all_reduce(on_card([BIG + rank]), "sum", dist.group.WORLD) + 0).tolist() == [2 * BIG + 1]
    dist.all_reduce(total := on_card([BIG + 1j * rank], torch.complex128))
    assert_on_card(total, [2 * BIG + 1j], rank)


def test_reduce_changes_only_the_root(rank):
    dist.reduce(total := on_card([BIG + rank]), 1)
    assert_on_card(total, [[BIG], [2 * BIG + 1]][rank], rank)


@pytest.mark.parametrize("dtype", [torch.float64, torch.uint8])
def test_reduce_scatter(rank, dtype):
    whole, share = on_card([[1, 2], [3, 4]], dtype) + rank, on_card([0, 0], dtype)
    for call in (lambda: dist.reduce_scatter_tensor(share, whole), lambda: dist.reduce_scatter(share, list(whole))):
        share.zero_()
        call()
        assert_on_card(share, [[3, 5], [7, 9]][rank], rank)


def test_ddp_with_a_float64_weight(rank):
    layer = torch.nn.Linear(1, 1, bias=False).cuda().double()
    wrapped = torch.nn.parallel.DistributedDataParallel(layer, device_ids=[rank])
    wrapped(on_card([[BIG + rank]])).sum().backward()
    assert_on_card(layer.weight.grad, [[BIG + 0.5]], rank)
