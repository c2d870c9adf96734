"""Mixed precision."""

from . import autocast, host_rules, plugin_rules

PATCHES = [*autocast.PATCHES, *host_rules.PATCHES, *plugin_rules.PATCHES]
