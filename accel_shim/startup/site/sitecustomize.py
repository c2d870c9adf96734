"""Starts accel_shim from PYTHONPATH, then runs the sitecustomize that this one would otherwise hide."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec

HERE = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)


def load(spec: ModuleSpec | None) -> None:
    if spec and spec.loader:
        module = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.path[:] = [entry for entry in sys.path if entry != HERE]
try:
    # The program may be another environment's Python, which cannot see the package by itself.
    if "accel_shim" not in sys.modules:
        load(PathFinder.find_spec("accel_shim", [*sys.path, HERE.rsplit(os.sep, 3)[0]]))
    from accel_shim.startup import run

    run()
finally:
    load(PathFinder.find_spec("sitecustomize"))
