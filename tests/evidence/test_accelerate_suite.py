"""accelerate's own tests end the same way with the shim as without. This downloads its source package."""

import os
import sys
import tarfile
from collections import Counter
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.launchers import LOOPBACK
from support.processes import run

# Those that need no model hub, cloud service or other library.
FILES = (
    "accelerator big_modeling data_loader dataclasses hooks kwargs_handlers logging memory_utils modeling_utils "
    "offload optimizer scheduler state_checkpointing utils"
)
# The tests that the shim makes fail by design, by the start of their names.
BY_DESIGN = {
    "cpu": "test_infer_auto_device_map",  # they plan for cards 0 and 1, which on this target are the host
    "npu": "test_get_balanced_memory",  # they compare a budget with one that has no "cpu" key
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder, version = tmp_path_factory.mktemp("accelerate"), metadata.version("accelerate")
    download = sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary=accelerate"
    run(*download, f"accelerate=={version}", cwd=folder, ACCEL_SHIM=0)
    with tarfile.open(folder / f"accelerate-{version}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / f"accelerate-{version}"


def outcomes(source, machine, shim):
    results = source / f"{machine}-{shim}.xml"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "no:xdist", f"--junitxml={results}"]
    command += [f"tests/test_{name}.py" for name in FILES.split()]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # some run `accelerate launch`
    run(*command, machine=machine, cwd=source, check=False, timeout=1500, ACCEL_SHIM=shim, PATH=path, **LOOPBACK)
    return {
        f"{case.get('classname')}.{case.get('name')}": next((child.tag for child in case), "passed")
        for case in ElementTree.parse(results).iter("testcase")
    }


@pytest.mark.timeout(3000)
@pytest.mark.parametrize("machine", ["cpu", "npu"])
def test_same_outcomes(source, machine):
    off, on = (outcomes(source, machine, shim) for shim in (0, 1))
    print(f"\naccelerate's tests on {machine}: off {Counter(off.values())}, on {Counter(on.values())}")
    assert Counter(off.values())["passed"] > 100
    worse = [name for name, was in off.items() if on[name] not in (was, "passed")]
    assert [name for name in worse if f".{BY_DESIGN[machine]}" not in name] == []
