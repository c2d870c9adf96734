"""Runs inside/ on a vendor with collectives of its own, on one without, and on the CPU."""

import pytest
from support.launchers import torchrun
from support.processes import TESTS, pytest_command


@pytest.mark.parametrize("machine", ["cpu", "npu", "minimal:2"])
def test_distributed_suite(machine, tmp_path):
    command = pytest_command("-x", TESTS / "distributed" / "inside")
    assert torchrun("--no-python", *command, machine=machine, MEETING_PLACE=tmp_path).stdout.count(" passed") == 2
