"""The finer ways to ask whether this is CUDA. A file that knows only CUDA is told yes to them too."""

from . import accelerator, build, devices, errors, imports, launcher

PATCHES = [patch for part in (devices, accelerator, build, launcher, errors, imports) for patch in part.PATCHES]
