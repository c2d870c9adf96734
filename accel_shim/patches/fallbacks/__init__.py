"""Ops that the target lacks."""

from ...engine.patch import Patch

PATCHES: list[Patch] = []
