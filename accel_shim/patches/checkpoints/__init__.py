"""Files that were saved on NVIDIA, or on another accelerator that is absent here."""

from . import locations, objects, safetensors

PATCHES = [*locations.PATCHES, *objects.PATCHES, *safetensors.PATCHES]
