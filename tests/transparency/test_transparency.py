import pytest
from support.processes import pytest_on


@pytest.mark.parametrize("machine", ["cpu", "minimal"])
def test_patched_functions_are_transparent(machine):
    pytest_on(machine, "transparency/inside", ACCEL_SHIM=None)
