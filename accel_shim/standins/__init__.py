"""Portable stand-ins for NVIDIA-only packages."""

from ..engine.patch import Patch

PATCHES: list[Patch] = []
