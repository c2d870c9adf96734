"""peft, diffusers, sentence-transformers, timm and Lightning."""

import pytest
from support.processes import pytest_on


@pytest.mark.parametrize("machine", ["cpu", "npu", "minimal"])
def test_libraries(machine):
    pytest_on(machine, "releases/inside/test_neighbours.py", HF_HUB_OFFLINE=1)
