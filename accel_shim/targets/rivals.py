"""Other shims that rewrite torch.cuda. Two at once would translate each other's work, so we stand back."""

import os
import sys

_MODULES = ("torch_npu.contrib.transfer_to_npu", "torch_mlu.utils.gpu_migration", "torchada")


def active() -> str | None:
    if os.environ.get("PT_HPU_GPU_MIGRATION", "").lower() in ("1", "true"):
        return "PT_HPU_GPU_MIGRATION=1"
    return next((name for name in _MODULES if name in sys.modules), None)


def complaint(rival: str) -> str:
    return (
        f"{rival} has patched torch.cuda already, so accel_shim leaves torch to it. "
        "Remove it to use accel_shim, or set ACCEL_SHIM=0."
    )
