"""Each way to start a job trains on every rank, and a job that cannot go on ends with its real cause."""

import re
import sys

import pytest
from support.launchers import LOOPBACK, assert_two_ranks_trained, free_port, torchrun
from support.processes import TESTS, run

SCRIPTS = TESTS / "distributed" / "scripts"
ON_CPU_AND_NPU = pytest.mark.parametrize("machine", ["cpu", "npu"])


@ON_CPU_AND_NPU
def test_torchrun_names_the_target_once(machine):
    done = torchrun(SCRIPTS / "train.py", machine=machine)
    assert_two_ranks_trained(done.stdout, machine)
    assert done.stderr.count("accel_shim: ") == 1


@ON_CPU_AND_NPU
def test_spawn_with_a_worker_for_each_card(machine):
    command = sys.executable, SCRIPTS / "spawn.py", free_port()
    assert_two_ranks_trained(run(*command, machine=machine, CUDA_VISIBLE_DEVICES="0,1", **LOOPBACK).stdout, machine)


def test_spawn_on_a_cpu_has_one_worker():
    output = run(sys.executable, SCRIPTS / "spawn.py", free_port(), **LOOPBACK).stdout
    assert re.search(r"rank 0 of 1: (0\.99\d|1\.00\d) on cpu\n", output)


@ON_CPU_AND_NPU
def test_accelerate_launch(machine, tmp_path):
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", "--gpu_ids=0,1"]
    command = sys.executable, *launch, f"--main_process_port={free_port()}", SCRIPTS / "train.py"
    assert_two_ranks_trained(run(*command, machine=machine, HF_HOME=tmp_path, **LOOPBACK).stdout, machine)


@pytest.mark.parametrize("machine", ["cpu", "npu", "minimal:2"])
def test_a_job_ends_cleanly(machine, tmp_path):
    assert "terminate called" not in torchrun(SCRIPTS / "shutdown.py", tmp_path, machine=machine, timeout=120).stderr


@pytest.mark.parametrize("machine", ["cpu", "npu", "minimal:2"])
def test_a_rank_that_dies_ends_the_job(machine):
    code = (
        "import torch, torch.distributed as dist; dist.init_process_group('nccl'); rank = dist.get_rank()\n"
        "torch.cuda.set_device(rank); x = torch.ones(1).cuda(); dist.all_reduce(x)\n"
        "if rank == 1: raise ValueError('the real' + ' cause')\n"
        "dist.all_reduce(x)"
    )
    done = torchrun("--no-python", sys.executable, "-c", code, machine=machine, check=False, timeout=120)
    assert done.returncode != 0
    assert "ValueError: the real cause" in done.stderr


def test_a_rank_without_a_card_ends_the_job():
    done = torchrun(SCRIPTS / "train.py", machine="npu:1", check=False, timeout=120)
    assert done.returncode != 0
    assert "invalid device ordinal. cuda:1 is npu:1 here, and only 1 card is visible" in done.stderr
