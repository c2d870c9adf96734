"""Portable stand-ins for NVIDIA-only packages, and for nvidia-smi. Python loads this file when it starts."""

PACKAGES = ("flash_attn", "xformers", "pynvml")
PROGRAM = "nvidia-smi"
NAMES = (*PACKAGES, PROGRAM)  # of the patches, too

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .records import PATCHES as PATCHES


def __getattr__(name: str) -> object:
    if name != "PATCHES":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .records import PATCHES

    return PATCHES
