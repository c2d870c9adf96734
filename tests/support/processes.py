"""New interpreters on a chosen machine. A torch process can hold only one vendor, and the shim acts at start-up."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import accel_shim
from accel_shim import sim
from accel_shim.variables import python_path

TESTS = Path(__file__).parents[1]
PACKAGE_PARENT = Path(accel_shim.__file__).parents[1]
CARD_MEMORY = 2 << 30


def environment(machine="cpu", **variables):
    """The variables for a process on `machine`: "cpu", "real", or a simulated one such as "npu" or "musa:4".

    The shim is on unless ACCEL_SHIM is given. A variable given as None is unset.
    """
    base = {name: value for name, value in sim.host_environment().items() if not name.startswith("ACCEL_SHIM")}
    for name in ("CUDA_VISIBLE_DEVICES", "TEST_TARGET"):
        base.pop(name, None)
    # The start-up folder does the job of the .pth file, which a checkout that is not installed lacks.
    base["PYTHONPATH"] = python_path(os.pathsep.join([str(PACKAGE_PARENT), str(TESTS)]))
    base |= {"ACCEL_SHIM": "1", "OMP_NUM_THREADS": "1", "USE_HUB_KERNELS": "NO"}
    if machine not in ("cpu", "real"):
        if not sim.supported():
            pytest.skip("the simulator does not support this torch or platform")
        base = sim.environment(machine, memory=CARD_MEMORY, base=base)
    return {name: str(value) for name, value in (base | variables).items() if value is not None}


def run(*command, machine="cpu", check=True, timeout=600, cwd=None, **variables):
    """Run a command and capture its text. Unless `check` is False, a failure fails the test with the output."""
    env = environment(machine, **variables)
    done = subprocess.run(list(map(str, command)), env=env, cwd=cwd, capture_output=True, text=True, timeout=timeout)
    assert not check or done.returncode == 0, f"exit code {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def python(code, **options):
    return run(sys.executable, "-c", textwrap.dedent(code), **options)
