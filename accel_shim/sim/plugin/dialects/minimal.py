"""torch.toy: a vendor that nobody has heard of, with only what torch itself asks of a device module."""

from .. import devices
from . import SHARED, SUBMODULES, Dialect

REQUIRED = {
    "is_available",
    "is_initialized",
    "device_count",
    "current_device",
    "device",  # torch.load and checkpoint() enter it
    "manual_seed_all",
    "get_rng_state",
    "set_rng_state",
    "get_amp_supported_dtype",
}


def synchronize() -> None:
    devices.synchronize()


DIALECT = Dialect(own=(synchronize,), missing={*SHARED, *SUBMODULES, "default_generators"} - REQUIRED)
