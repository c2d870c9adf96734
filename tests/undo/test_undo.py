import pytest
from support.processes import pytest_on


@pytest.mark.parametrize("machine", ["cpu", "minimal"])
def test_undoing(machine):
    pytest_on(machine, "undo/inside", ACCEL_SHIM=None)
