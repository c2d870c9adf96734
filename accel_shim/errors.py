"""What the shim raises and warns."""


class ShimError(RuntimeError):
    """The shim could not do what was asked. In strict mode, also what would have been a ShimWarning."""


class SettingError(ShimError):
    """An argument or variable is wrong, or the device that it forces is absent."""


class UnsupportedError(ShimError, NotImplementedError):
    """A CUDA call has no counterpart on the target."""


class ShimWarning(UserWarning):
    """A CUDA call was carried out, but its result can differ from CUDA's."""
