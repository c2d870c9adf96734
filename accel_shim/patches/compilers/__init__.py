"""torch's compilers read code where Python would run it, so each has to be told what the patches mean."""

from . import archives, backends, dynamo, script

PATCHES = [*dynamo.PATCHES, *backends.PATCHES, *script.PATCHES, *archives.PATCHES]
