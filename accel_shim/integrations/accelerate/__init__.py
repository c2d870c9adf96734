"""Hugging Face accelerate."""

from . import budgets, device_maps, precision, random_states, state

VERSIONS = "1.0", "2"
PATCHES = [*budgets.PATCHES, *device_maps.PATCHES, *state.PATCHES, *precision.PATCHES, *random_states.PATCHES]
