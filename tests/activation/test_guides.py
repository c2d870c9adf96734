"""Each guide's commands run as they are written, from an installed wheel."""

import os

import pytest
from support.guides import SECTIONS
from support.launchers import LOOPBACK, free_port
from support.processes import IN_FULL, run

from accel_shim import sim

pytestmark = pytest.mark.skipif(
    not (IN_FULL and sim.supported()), reason="`make test-full` runs it, on the simulator too"
)
FILES = {
    "my_repo/train.py": """
import os, torch, torch.distributed as dist
if "RANK" in os.environ:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
model = torch.nn.Linear(2, 2).cuda()
with torch.autocast("cuda"):
    model(torch.ones(2, device="cuda")).sum().backward()
if "RANK" in os.environ:
    dist.all_reduce(model.bias.grad)
    dist.destroy_process_group()
assert model.bias.grad.tolist() == [int(os.environ.get("WORLD_SIZE", 1))] * 2
print("trained")
""",
    "my_library/__init__.py": "def double(x): return x + x.new_ones(1) * x",
    "tests/test_neutral.py": """
import torch, my_library
def test_double(): assert my_library.double(torch.ones(1, device=torch.accelerator.current_accelerator())).item() == 2
""",
    "tests/test_gpu.py": """
import pytest, torch
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu(): assert torch.ones(1).cuda().is_cuda
""",
}


@pytest.mark.parametrize("guide", SECTIONS)
def test_guide(guide, installed, tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    launcher = tmp_path / "torchrun"  # the environment only borrows torch, and so lacks its commands
    launcher.write_text(f'#!/bin/sh\nexec python -m torch.distributed.run --master_port {free_port()} "$@"\n')
    launcher.chmod(0o755)
    variables = {"PATH": os.pathsep.join([str(installed.parent), str(tmp_path), os.defpath]), **LOOPBACK}
    for command in SECTIONS[guide]:
        shown = run("sh", "-c", command, cwd=tmp_path, PYTHONPATH=None, ACCEL_SHIM=None, **variables).stdout
        assert "train.py" not in command or "trained" in shown
        assert "pytest" not in command or "1 passed" in shown
