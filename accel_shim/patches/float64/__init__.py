"""Targets without float64: it becomes float32 on the way to the device, and stays as it is on the host."""

from . import casts, factories, loading

PATCHES = [*factories.PATCHES, *casts.PATCHES, *loading.PATCHES]
