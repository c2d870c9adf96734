"""Files that were saved on NVIDIA, or on another accelerator that is absent here."""

from . import locations, objects

PATCHES = [*locations.PATCHES, *objects.PATCHES]
