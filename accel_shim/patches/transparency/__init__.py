"""What would otherwise give the shim away to code that never names CUDA."""

from . import pickling, saving, warning_lines

PATCHES = [*warning_lines.PATCHES, *pickling.PATCHES, *saving.PATCHES]
