"""What named a device before `device=` did: tensor types, the default tensor type and storages."""

from . import default_type, storages, tensor_types

PATCHES = [*tensor_types.PATCHES, *default_type.PATCHES, *storages.PATCHES]
