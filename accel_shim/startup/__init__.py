"""What runs when Python starts. Every process pays for it, so it imports next to nothing until torch arrives."""

import os
import sys

TOGGLE = "ACCEL_SHIM"
ON = ("1", "true", "yes", "on")
OFF = ("0", "false", "no", "off")
JOB_BEGAN = "ACCEL_SHIM_JOB_BEGAN"  # a report that is older than this time is an earlier job's

# On PYTHONPATH, this folder does the start-up file's job where Python reads none (`pip install --target`).
SITE_FOLDER = __path__[0] + os.sep + "site"


def run() -> None:
    """The entry point of the start-up files: arm the shim if ACCEL_SHIM is set."""
    if os.environ.get(TOGGLE, "").strip():
        arm()


def arm() -> None:
    """Activate when torch is imported, unless ACCEL_SHIM=0. Safe to call twice."""
    if os.environ.get(TOGGLE, "").strip().lower() not in OFF:
        from ..engine import imports

        if "ACCEL_SHIM_REPORT" in os.environ:  # here, for a parent that starts workers and never imports torch
            import time

            os.environ.setdefault(JOB_BEGAN, str(time.time()))
        imports.when_imported("torch", _activate)


def is_armed() -> bool:
    from ..engine import imports

    return imports.is_waiting("torch", _activate)


def _activate() -> None:
    from ..errors import SettingError

    try:
        from ..activation import apply_automatically

        apply_automatically()
    except SettingError:
        raise  # the user asked for something that cannot be had: running on would be a quiet unpatched run
    except Exception as error:
        if os.environ.get("ACCEL_SHIM_STRICT", "").strip().lower() in ON:
            raise
        print(f"accel_shim: NOT ACTIVE, torch is unpatched. {type(error).__name__}: {error}", file=sys.stderr)


def python_path(current: str) -> str:
    """`current`, a PYTHONPATH, with the folder that activates the shim in front."""
    others = [entry for entry in current.split(os.pathsep) if entry != SITE_FOLDER] if current else []
    return os.pathsep.join([SITE_FOLDER, *others])
