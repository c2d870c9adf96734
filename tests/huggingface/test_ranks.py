"""A Trainer set as for GPUs trains one model between two ranks, even on a vendor that accelerate does not know."""

import pytest
import torch
import torch.distributed as dist
from support.hardware import BACKEND, card
from transformers import Trainer, TrainingArguments

pytestmark = [pytest.mark.targets("cpu", "npu", "minimal"), pytest.mark.two_ranks]
RATE = 0.1
POINTS = torch.linspace(-1, 2, 12).reshape(4, 3)


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(3))

    def forward(self, points):
        return {"loss": (points @ self.weight - 1).square().mean()}


def trainer(folder, **options):
    quiet = {"report_to": [], "disable_tqdm": True, "logging_strategy": "no"}
    plain_sgd = {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    sizes = {"per_device_train_batch_size": 2, "max_steps": 2, "save_steps": 1}
    arguments = TrainingArguments(str(folder), ddp_backend="nccl", **quiet, **plain_sgd, **sizes, **options)
    return Trainer(Regression(), arguments, train_dataset=[{"points": point} for point in POINTS])


def test_two_ranks_match_one_process_and_resume(rank, shared_path):
    reference = Regression()
    optimizer = torch.optim.SGD(reference.parameters(), RATE)
    for _ in range(2):
        optimizer.zero_grad()
        reference(POINTS)["loss"].backward()
        optimizer.step()

    for checkpoint in (None, f"{shared_path}/checkpoint-1"):
        job = trainer(shared_path, save_strategy="no" if checkpoint else "steps")
        job.train(checkpoint)
        dist.barrier()
        assert dist.get_rank() == rank
        assert (job.args.world_size, str(dist.get_backend())) == (2, BACKEND)
        assert job.model.weight.device == card(rank)
        assert job.accelerator.gather(torch.tensor([rank], device=job.args.device)).tolist() == [0, 1]
        torch.testing.assert_close(job.model.weight.cpu(), reference.weight)
    dist.destroy_process_group()
