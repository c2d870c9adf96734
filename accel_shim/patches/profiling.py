from ..engine.patch import Patch

PATCHES: list[Patch] = []
