"""What `accel-shim port` writes needs no shim. tests/tools/test_port.py checks that after.py is what it writes."""

import os
import sys
from pathlib import Path

from support import hardware
from support.hardware import since
from support.processes import run

PORTED = Path(__file__).parent / "ported"


@since("2.10", "dynamo cannot trace torch.accelerator")
def test_ported_code_prints_what_the_original_does():
    options = {"machine": os.environ["TEST_TARGET"], "preloaded": "torch._dynamo"}
    before = run(sys.executable, PORTED / "before.py", ACCEL_SHIM=int(hardware.TYPE != "cuda"), **options)
    after = run(sys.executable, PORTED / "after.py", ACCEL_SHIM=0, **options)
    assert after.stdout == before.stdout
    assert f"\n{hardware.card(hardware.CARDS - 1)} torch.float32 [1.0]" in after.stdout
