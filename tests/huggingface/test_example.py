"""The README's example."""

import sys

import pytest
from support.processes import TESTS, run

EXAMPLE = TESTS.parent / "docs" / "example.py"


@pytest.mark.parametrize(("machine", "device"), [("cpu", "cpu"), ("npu", "npu:0")])
def test_example_learns_its_sentence(machine, device):
    assert "shim" not in EXAMPLE.read_text()
    output = run(sys.executable, EXAMPLE, machine=machine, preloaded="torch", ACCEL_SHIM_STRICT=1).stdout
    assert f"weights on {device}, tokens on {device}\n" in output
    assert "logits in torch.float16" in output
    assert f"generated on {device}: The same script runs on every card.\n" in output
