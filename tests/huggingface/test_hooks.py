"""Runs inside/ on the CPU, on a vendor that the libraries know, and on one that they do not."""

import pytest
from support.processes import pytest_on


@pytest.mark.parametrize("machine", ["cpu", "npu", "minimal"])
def test_libraries(machine):
    pytest_on(machine, "huggingface/inside", HF_HUB_OFFLINE=1)
