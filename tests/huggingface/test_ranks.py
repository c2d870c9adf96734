"""Trainer under torchrun. On a vendor that accelerate does not know, each rank would otherwise train alone."""

import pytest
from support.launchers import torchrun
from support.processes import TESTS


@pytest.mark.parametrize("machine", ["cpu", "npu", "minimal:2"])
def test_two_ranks_match_one_process(machine, tmp_path):
    output = torchrun(TESTS / "huggingface" / "inside" / "ranks.py", tmp_path, machine=machine).stdout
    assert "ok rank=0" in output
    assert "ok rank=1" in output
