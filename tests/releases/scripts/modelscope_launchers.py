"""modelscope's init_dist for the launcher that the argument names, and then a DDP job."""

import sys

import torch
from distributed.scripts.train import train
from modelscope.utils.torch_utils import init_dist

init_dist(sys.argv[1])
train(torch.cuda.current_device())
torch.distributed.destroy_process_group()
