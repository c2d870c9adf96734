"""A simulated accelerator: a real torch backend, with host memory behind it, that knows nothing of "cuda".

This package prepares other processes to run on it, and never imports torch. plugin/ and csrc/ are what they load.
"""

from .compiler import BuildError, build, supported
from .profiles import PROFILES
from .wheel import environment, host_environment

__all__ = ["PROFILES", "BuildError", "build", "environment", "host_environment", "supported"]
