"""Hugging Face accelerate. Each patch waits for its module, so nothing here needs the library to be installed."""

from . import budgets, device_maps, precision, random_states, state

PATCHES = [*budgets.PATCHES, *device_maps.PATCHES, *state.PATCHES, *precision.PATCHES, *random_states.PATCHES]
