"""Two ranks on the plugin's own HCCL process group, written for NCCL."""

import pytest
import torch
import torch.distributed as dist
from support.hardware import TYPE, assert_on_card
from torch import nn

pytestmark = [
    pytest.mark.targets("real"),
    pytest.mark.skipif(TYPE != "npu", reason="needs torch_npu"),
    pytest.mark.two_ranks,
]


@pytest.fixture(autouse=True)
def nccl(rank):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl")
    yield
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_ddp_step_is_that_of_the_whole_batch(rank, layout):
    def new_model(seed):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Conv2d(2, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2))

    def step(model, images):
        model(images).square().mean().backward()
        torch.optim.SGD(model.parameters(), lr=0.5).step()

    images = torch.linspace(-1, 1, 72).view(4, 2, 3, 3)
    step(expected := new_model(0), images)
    model = new_model(rank).to("cuda", memory_format=layout)
    step(nn.parallel.DistributedDataParallel(model, device_ids=[rank]), images.chunk(2)[rank].cuda())
    assert dist.get_backend() == "hccl"
    for found, wanted in zip(model.parameters(), expected.parameters(), strict=True):
        assert_on_card(found, index=rank)
        torch.testing.assert_close(found.cpu(), wanted)
