"""accel_shim's stand-in for xFormers: the common part of `xformers.ops`, computed in plain torch.

These files are also loaded as the package `xformers`, so they name the rest of accel_shim absolutely.
"""

from . import ops

__all__ = ["ops"]
__version__ = "0.0.32"  # the release whose interface this is
