"""modelscope under a real mpirun, and under SLURM's variables with a stand-in scontrol."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.launchers import LOOPBACK, assert_two_ranks_trained, free_port
from support.processes import TESTS, run

JOB = sys.executable, TESTS / "releases" / "scripts" / "modelscope_launchers.py"
pytestmark = pytest.mark.parametrize("machine", ["cpu", "npu"])


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI: apt-get install openmpi-bin")
def test_mpi(machine):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "-n", 2]
    done = run(*mpirun, *JOB, "mpi", machine=machine, MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port(), **LOOPBACK)
    assert_two_ranks_trained(done.stdout, machine)
    assert done.stderr.count("accel_shim: ") == 1


def test_slurm(machine, tmp_path):
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho 127.0.0.1\n")
    (tmp_path / "scontrol").chmod(0o755)
    job = {"SLURM_NTASKS": 2, "SLURM_NODELIST": "node1", "MASTER_PORT": free_port(), **LOOPBACK}
    job["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"

    with ThreadPoolExecutor() as pool:
        tasks = list(pool.map(lambda rank: run(*JOB, "slurm", machine=machine, SLURM_PROCID=rank, **job), range(2)))
    assert_two_ranks_trained("".join(task.stdout for task in tasks), machine)
    assert [task.stderr.count("accel_shim: ") for task in tasks] == [1, 0]
