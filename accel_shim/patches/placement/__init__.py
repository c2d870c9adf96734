"""Where tensors go: every torch callable that takes a device."""

from . import factories, moves, objects, pinning

PATCHES = [*factories.PATCHES, *moves.PATCHES, *objects.PATCHES, *pinning.PATCHES]
