"""The finer ways to ask whether this is CUDA."""

from ...engine.patch import Patch

PATCHES: list[Patch] = []
