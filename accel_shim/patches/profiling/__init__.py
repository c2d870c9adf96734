"""torch's profilers, and the marks that NVIDIA's profiler would read."""

from . import markers, profilers

PATCHES = [*profilers.PATCHES, *markers.PATCHES]
