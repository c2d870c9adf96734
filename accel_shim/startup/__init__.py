"""What runs when Python starts. Every process pays for it, so it imports next to nothing until torch arrives."""

import os
import sys

from ..variables import JOB_BEGAN, OFF, ON, TOGGLE, word


def run() -> None:
    """The entry point of the start-up files: arm the shim if ACCEL_SHIM is set."""
    if word(TOGGLE):
        arm()


def arm() -> None:
    """Activate when torch is imported, unless ACCEL_SHIM=0. Safe to call twice."""
    if word(TOGGLE) not in OFF:
        from ..engine import import_hooks

        if "ACCEL_SHIM_REPORT" in os.environ:  # here, for a parent that starts workers and never imports torch
            import time

            os.environ.setdefault(JOB_BEGAN, str(time.time()))
        import_hooks.when_imported("torch", _activate)


def is_armed() -> bool:
    from ..engine import import_hooks

    return _activate in import_hooks.waiting_for("torch")


def _activate() -> None:
    from ..errors import SettingError

    try:
        from ..activation import apply_automatically

        apply_automatically()
    except SettingError:
        raise  # the user asked for something that cannot be had: running on would be a quiet unpatched run
    except Exception as error:
        if word("ACCEL_SHIM_STRICT") in ON:
            raise
        print(f"accel_shim: NOT ACTIVE, torch is unpatched. {type(error).__name__}: {error}", file=sys.stderr)
