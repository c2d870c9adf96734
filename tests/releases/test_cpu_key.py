"""transformers 5.0.0rc1 on unified memory."""

import sys

from support.processes import TESTS, run

SCRIPT = TESTS / "releases" / "scripts" / "transformers_cpu_key.py"


def test_fails_without_the_shim():
    done = run(sys.executable, SCRIPT, ACCEL_SHIM=0, check=False)
    assert done.returncode != 0
    assert "KeyError: 'cpu'" in done.stderr


def test_passes_with_the_shim():
    assert "ok {'': 'mps'}" in run(sys.executable, SCRIPT).stdout
