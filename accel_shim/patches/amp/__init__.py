"""Mixed precision."""

from . import autocast, host_rules

PATCHES = [*autocast.PATCHES, *host_rules.PATCHES]
