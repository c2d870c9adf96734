"""Two ranks run these files in step, under torchrun. They are written for CUDA and NCCL, and meet in MEETING_PLACE."""

import itertools
import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

_meetings = itertools.count()


@pytest.fixture
def rank():
    rank = int(os.environ["RANK"])
    torch.cuda.set_device(rank)
    return rank


@pytest.fixture
def init(rank):
    """init_process_group, with the ranks' meeting arranged."""

    def init(*args, **options):
        where = f"file://{os.environ['MEETING_PLACE']}/{next(_meetings)}"
        options.setdefault("timeout", timedelta(seconds=120))
        dist.init_process_group(*args, init_method=where, rank=rank, world_size=2, **options)

    yield init
    if dist.is_initialized():
        dist.barrier(device_ids=[rank])
        dist.destroy_process_group()


@pytest.fixture
def nccl(init):
    init("nccl")
