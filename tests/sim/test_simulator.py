"""Runs each check_*.py inside a simulated process, because one torch process can hold only one vendor."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from accel_shim import sim

pytestmark = pytest.mark.skipif(not sim.supported(), reason="the simulator does not support this torch or platform")

HERE = Path(__file__).parent
PYTEST = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", "-p", "pytest_timeout"]
UNSHIMMED = {"ACCEL_SHIM": "0", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1", "USE_HUB_KERNELS": "NO"}
EVERY_PROFILE = ["check_basics.py", "check_dialects.py"]


def simulated(spec, **variables):
    return {**sim.environment(spec, memory=2 << 30), **UNSHIMMED, **variables}


def assert_passes(*launches):
    """Run pytest once for each (files, environment), all at the same time."""
    with ExitStack() as stack:
        runs = []
        for files, env in launches:
            command = [*PYTEST, *(str(HERE / name) for name in files)]
            run = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            runs.append(stack.enter_context(run))
            stack.callback(run.kill)
        outputs = [run.communicate(timeout=600)[0] for run in runs]
    assert [run.returncode for run in runs] == [0] * len(runs), "\n".join(outputs)


@pytest.mark.parametrize(
    ("spec", "more"),
    [
        ("npu", ["check_runtime.py", "check_training.py", "check_compilers.py", "check_libraries.py"]),
        ("musa", []),
        ("mlu", []),
        ("minimal:2", []),
    ],
    ids=["npu", "musa", "mlu", "minimal"],
)
def test_profile(spec, more):
    assert_passes((EVERY_PROFILE + more, simulated(spec)))


def test_two_ranks(tmp_path):
    shared = {"WORLD_SIZE": "2", "STORE_FILE": str(tmp_path / "store")}
    assert_passes(*[(["check_distributed.py"], simulated("npu", RANK=rank, **shared)) for rank in "01"])


def test_plugin_with_no_card_imported_before_torch(tmp_path):
    script = """
import importlib.util, sys
assert importlib.util.find_spec("torch_npu") and "torch" not in sys.modules
import torch_npu, torch
assert not torch.npu.is_available() and torch.npu.device_count() == 0
torch.manual_seed(0)
torch.ones(1, requires_grad=True).sum().backward()
torch.ones(1, device="npu")
"""
    # Nothing but the vendor's folder is on the path: a simulated process does not need accel_shim.
    env = sim.environment("npu:0", base={**os.environ, **UNSHIMMED, "PYTHONPATH": ""})
    run = subprocess.run([sys.executable, "-c", script], env=env, cwd=tmp_path, capture_output=True, text=True)
    assert run.stderr.endswith("RuntimeError: No NPU devices are available\n"), run.stderr
