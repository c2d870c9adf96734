"""For two ranks: a Trainer set as for GPUs must train one model between them, and resume."""

import sys

import torch
import torch.distributed as dist
from support.hardware import BACKEND, card
from transformers import Trainer, TrainingArguments

FOLDER, RATE = sys.argv[1], 0.1
POINTS = torch.linspace(-1, 2, 12).reshape(4, 3)


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(3))

    def forward(self, points):
        return {"loss": (points @ self.weight - 1).square().mean()}


def trainer(**options):
    quiet = {"report_to": [], "disable_tqdm": True, "logging_strategy": "no"}
    plain_sgd = {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    sizes = {"per_device_train_batch_size": 2, "max_steps": 2, "save_steps": 1}
    arguments = TrainingArguments(FOLDER, ddp_backend="nccl", **quiet, **plain_sgd, **sizes, **options)
    return Trainer(Regression(), arguments, train_dataset=[{"points": point} for point in POINTS])


reference = Regression()
optimizer = torch.optim.SGD(reference.parameters(), RATE)
for _ in range(2):
    optimizer.zero_grad()
    reference(POINTS)["loss"].backward()
    optimizer.step()

for checkpoint in (None, f"{FOLDER}/checkpoint-1"):
    job = trainer(save_strategy="no" if checkpoint else "steps")
    job.train(checkpoint)
    dist.barrier()
    rank = dist.get_rank()
    assert (job.args.world_size, str(dist.get_backend())) == (2, BACKEND)
    assert job.model.weight.device == card(rank)
    assert job.accelerator.gather(torch.tensor([rank], device=job.args.device)).tolist() == [0, 1]
    torch.testing.assert_close(job.model.weight.cpu(), reference.weight)
print(f"ok rank={rank}")
dist.destroy_process_group()
