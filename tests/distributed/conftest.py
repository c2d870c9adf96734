"""For the tests on two ranks, which are written for CUDA and NCCL."""

import itertools
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist


@pytest.fixture
def rank(rank):
    torch.cuda.set_device(rank)
    return rank


@pytest.fixture
def init(rank, shared_path):
    """init_process_group, with the ranks' meeting arranged."""
    meetings = itertools.count()

    def init(*args, **options):
        where = f"file://{shared_path}/meeting{next(meetings)}"
        options.setdefault("timeout", timedelta(seconds=120))
        dist.init_process_group(*args, init_method=where, rank=rank, world_size=2, **options)

    yield init
    if dist.is_initialized():
        dist.barrier(device_ids=[rank])
        dist.destroy_process_group()


@pytest.fixture
def nccl(init):
    init("nccl")
