"""Other shims that rewrite torch.cuda. Two at once would translate each other's work."""

import os
import sys
from functools import partial

from .engine import import_hooks, notices

MODULES = ("torch_npu.contrib.transfer_to_npu", "torch_mlu.utils.gpu_migration", "torchada")


def active() -> str | None:
    if os.environ.get("PT_HPU_GPU_MIGRATION", "").lower() in ("1", "true"):
        return "PT_HPU_GPU_MIGRATION=1"
    return next((name for name in MODULES if name in sys.modules), None)


def came_first(other: str) -> str:
    return (
        f"{other} has patched torch.cuda already, so accel_shim leaves torch to it. "
        "Remove it to use accel_shim, or set ACCEL_SHIM=0."
    )


def watch() -> None:
    """One that comes later cannot be given way to: the program relies on our patches by then."""
    for name in MODULES:
        message = (
            f"{name} has patched torch.cuda on top of accel_shim, so some of its answers replace the shim's. "
            "Remove that import, or set ACCEL_SHIM=0."
        )
        import_hooks.when_imported(name, partial(notices.warn, message))
