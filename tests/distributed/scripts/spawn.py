"""One worker for each card, as torch's ImageNet example starts them. The argument is a free port."""

import sys

import torch
import torch.distributed as dist
from train import train


def worker(card, cards):
    dist.init_process_group("nccl", f"tcp://127.0.0.1:{sys.argv[1]}", world_size=cards, rank=card)
    train(card)
    dist.destroy_process_group()


if __name__ == "__main__":
    cards = torch.cuda.device_count()
    torch.multiprocessing.spawn(worker, (cards,), nprocs=cards)
