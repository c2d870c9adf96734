"""Runs tests/cuda, which is written for CUDA alone, unchanged on every machine."""

import pytest
from support.processes import pytest_on


@pytest.mark.parametrize("machine", ["cpu", "npu", "musa", "mlu", "minimal"])
def test_cuda_written_suite(machine):
    pytest_on(machine, "cuda")
